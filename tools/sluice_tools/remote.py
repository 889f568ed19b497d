"""Moving a bundle's stages to other hosts."""

from collections.abc import Mapping
from pathlib import Path

import yaml


def move_stages(bundle: Path, devices: Mapping[str, object], name: str = "pipeline.yaml") -> Path:
    """Writes the bundle's pipeline file again, with only these stages' `device` changed."""
    pipeline = yaml.safe_load((bundle / "pipeline.yaml").read_text())
    for stage, device in devices.items():
        pipeline["stages"][stage]["device"] = device
    (bundle / name).write_text(yaml.safe_dump(pipeline, sort_keys=False))
    return bundle / name
