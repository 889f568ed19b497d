"""Runs jobs one after another, each in a process group of its own and within a time limit."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import IO, Any, NamedTuple

SECONDS_TO_DIE = 3  # a process inside a hung driver may never


class Status(StrEnum):
    PASSED = "passed"
    SKIPPED = "skipped"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED OUT"
    NOT_RUN = "NOT RUN"


class Job(NamedTuple):
    name: str
    seconds: float
    command: Sequence[str]
    report: Path  # where the command may keep a JSON object of `note`, `figures` and `skipped`


@dataclass
class Outcome:
    name: str
    status: Status
    seconds: float = 0
    note: str = ""
    figures: dict[str, Any] = field(default_factory=dict)


def exit_code_of(command: Sequence[str], seconds: float, log: IO[str]) -> int | None:
    """None if the time ran out. Nothing that the command started outlives this call."""
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(SECONDS_TO_DIE)


def run(job: Job, seconds: float, log: IO[str]) -> Outcome:
    print(f"\n==== {job.name}", file=log, flush=True)
    began = time.monotonic()
    code = exit_code_of(job.command, seconds, log)
    report = json.loads(job.report.read_text()) if job.report.exists() else {}
    note = report.get("note", "")
    if code == 0:
        status = Status.SKIPPED if report.get("skipped") else Status.PASSED
    elif code is None:
        status = Status.TIMED_OUT
    else:
        status, note = Status.FAILED, note if code > 0 and note else f"it ended with {code}"
    return Outcome(job.name, status, time.monotonic() - began, note, report.get("figures", {}))


def run_all(jobs: Iterable[Job], deadline: float, log: IO[str]) -> Iterator[Outcome]:
    """`deadline` is on the monotonic clock."""
    for job in jobs:
        left = deadline - time.monotonic()
        if left > 0:
            yield run(job, min(job.seconds, left), log)
        else:
            yield Outcome(job.name, Status.NOT_RUN, note="no time was left")
