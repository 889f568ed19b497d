"""What a case is given, and how it reports. Each case has a process of its own."""

import argparse
import json
import subprocess
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Scale:
    resnet_depths: tuple[int, ...]
    bert_layers: int
    bert_vocabulary: int
    large_batch: int
    rounds: int
    round_seconds: float
    many_requests: int


FULL = Scale((3, 4, 6, 3), 12, 30522, large_batch=32, rounds=3, round_seconds=0.3, many_requests=100_000)
QUICK = Scale((1, 1, 1, 1), 1, 1000, large_batch=4, rounds=2, round_seconds=0.02, many_requests=5_000)


class SkipError(Exception):
    """The host lacks something that only this case needs."""


class Context:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.scale = QUICK if options.quick else FULL
        self.shared_folder: Path = options.work  # for what later cases use again
        self.folder = folder_of(options.work, options.case)
        self._report: dict[str, Any] = {"figures": {}}
        self.folder.mkdir()

    def record(self, **figures: Any) -> None:
        """Figures for results.json. They are kept even if the case then fails or hangs."""
        self._save(figures=self._report["figures"] | figures)

    def note(self, text: str) -> None:
        """The case's line in the table."""
        self._save(note=text)

    def skip(self, reason: str) -> None:
        self._save(note=reason, skipped=True)

    def _save(self, **members: Any) -> None:
        self._report |= members
        partial = self.folder / "report.partial"
        partial.write_text(json.dumps(self._report))
        partial.rename(report_in(self.folder))


class Case(NamedTuple):
    name: str
    seconds: float
    function: Callable[[Context], None]  # it fails by raising


def folder_of(work: Path, name: str) -> Path:
    return work / name.replace("/", ".")


def report_in(folder: Path) -> Path:
    return folder / "report.json"


def cause_of(error: Exception) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        return (
            f"`{Path(error.cmd[0]).name} {' '.join(map(str, error.cmd[1:2]))}` ended with {error.returncode}"
        )
    return str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"


def run_here(case: Case, options: argparse.Namespace) -> int:
    """Returns the process's exit code."""
    context = Context(options)
    try:
        case.function(context)
    except SkipError as reason:
        context.skip(str(reason))
    except Exception as error:
        traceback.print_exc()
        context.note(cause_of(error))
        return 1
    return 0
