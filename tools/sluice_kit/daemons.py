"""Starts the daemon for a case."""

import json
from pathlib import Path
from typing import Any

from sluice_kit.case import Context
from sluice_kit.client import MODEL
from sluice_kit.host import GPU
from sluice_tools.program import Daemon


def serve(context: Context, source: Path, **keys: Any) -> Daemon:
    """`keys` are those of a model in a daemon file."""
    config = context.folder / "daemon.yaml"
    config.write_text(
        json.dumps({"server": {"cache": "off"}, "models": {MODEL: {"source": str(source), **keys}}})
    )
    return Daemon("--config", config)


def serve_whole(context: Context, model: Path, **keys: Any) -> Daemon:
    return serve(context, model, devices=[GPU], stages=1, **keys)
