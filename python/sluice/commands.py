"""Work that measures, which the `sluice` command does in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sluice.arrays import ArraysLike, PathLike, write_tensors
from sluice.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    StageFailed,
    TooLarge,
    Unavailable,
)

PROGRAM = Path(__file__).with_name("bin") / "sluice"
# 64 more than the ErrorCode of src/base/error.h.
KINDS_BY_STATUS = dict(
    enumerate([TooLarge, Unavailable, Unavailable, DeadlineExceeded, Cancelled, StageFailed], 70)
)

Source = PathLike | Mapping[str, Any]  # any SOURCE, or the keys of a pipeline file


def pipeline_text(description: Mapping[str, Any]) -> str:
    def plain(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, type):
            raise TypeError(f'name the class {value.__name__} by its file, as "FILE.py:{value.__name__}"')
        return dict(value) if isinstance(value, Mapping) else os.fspath(value)  # type: ignore[call-overload]

    try:
        return json.dumps(description, default=plain, ensure_ascii=False, allow_nan=False, indent=1)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"a pipeline's dict may hold only what its file could: {error}") from error


def as_list(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def flags_of(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + {"devices": "device", "cuts": "cut"}.get(name, name).replace("_", "-")
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        for item in value if isinstance(value, list | tuple) else [value]:
            if item is not None and item is not False:
                yield flag if item is True else f"{flag}={item}"


def run_to_its_end(command: list[str], text: str) -> tuple[int, str, str]:
    """After Ctrl-C it gets a SIGTERM, on which it removes its temporary files."""
    pipes: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    variables = os.environ | {"SLUICE_EXIT_WITH_ERROR_CODE": "1"}
    with subprocess.Popen(command, env=variables, encoding="utf-8", errors="replace", **pipes) as process:
        try:
            printed, log = process.communicate(text)
        finally:
            process.terminate()
    return process.returncode, printed, log


def run_command(
    name: str, source: Source, sample: ArraysLike | None, options: Mapping[str, object]
) -> dict[str, Any]:
    text = pipeline_text(source) if isinstance(source, Mapping) else ""
    path = "-" if isinstance(source, Mapping) else os.path.join(os.curdir, source)  # noqa: PTH118 (Path drops the dot)
    command = [str(PROGRAM), name, path, *flags_of(options), "--json", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        if sample:
            write_tensors(f"{folder}/sample.npz", sample)
            command.append(f"--input={folder}/sample.npz")
        status, printed, log = run_to_its_end(command, text)
    earlier, _, message = f"\n{log}".rpartition("\nerror: ") if status else (log, "", "")
    sys.stderr.write(earlier.lstrip("\n") + "\n" * bool(status and earlier))
    if status:
        kind = KINDS_BY_STATUS.get(status, InvalidArgument if status > 1 else Error)
        raise kind(message.strip() or f"`sluice {name}` ended with the status {status}")
    result: dict[str, Any] = json.loads(printed)
    return result


def partition(
    source: Source, output: PathLike, *, sample: ArraysLike | None = None, **options: object
) -> dict[str, Any]:
    """Measures, cuts and places the source, writes a bundle, and returns the JSON of `sluice partition`.

    The options are that command's flags, such as stages=2, devices=["cpu:0", "cpu:1"] or max_latency="20ms".
    """
    return run_command("partition", source, sample, {"output": os.fspath(output), **options})


def profile(source: Source, *, sample: ArraysLike | None = None, **options: object) -> dict[str, Any]:
    """Runs the source under load, and returns the JSON of `sluice profile`.

    The options are that command's flags, such as seconds=10 or html="report.html".
    """
    return run_command("profile", source, sample, options)
