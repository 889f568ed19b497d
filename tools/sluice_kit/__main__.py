"""`gpu-kit/run`: runs the cases, saves their results, and prints a table."""

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from sluice_kit import host, options, summary
from sluice_kit.case import Case, folder_of, report_in, run_here
from sluice_kit.cases import CASES
from sluice_kit.runner import Job, Outcome, Status, run_all

# A rehearsal may share its few cores with a build, and is not on a GPU host's clock.
PATIENCE_IN_REHEARSAL = 5


def obstacle(machine: dict[str, Any], rehearse: bool) -> str | None:
    """Why no case can run."""
    gpu = host.gpu_in(machine)
    if gpu is None:
        return f"there is no CUDA device: {machine['gpu_errors'].get('cuda')}"
    if rehearse and not gpu["name"].startswith("null"):
        return f"--rehearse is for the null GPU, and this one is {gpu['name']}"
    return None


def run_cases(cases: list[Case], log: Path, deadline: float) -> Iterator[Outcome]:
    with tempfile.TemporaryDirectory(prefix="gpu-kit-", ignore_cleanup_errors=True) as work:
        os.environ["TMPDIR"] = os.environ["XDG_CACHE_HOME"] = work  # a daemon that is killed leaves files
        child = [sys.executable, "-u", "-m", "sluice_kit", *sys.argv[1:], f"--work={work}"]
        jobs = [
            Job(name, seconds, [*child, f"--case={name}"], report_in(folder_of(Path(work), name)))
            for name, seconds, _ in cases
        ]
        with log.open("w") as file:
            yield from run_all(jobs, deadline, file)


def run_kit(chosen: argparse.Namespace) -> int:
    patience = PATIENCE_IN_REHEARSAL if chosen.rehearse else 1
    deadline = time.monotonic() + patience * chosen.seconds
    cases = [
        case._replace(seconds=patience * case.seconds)
        for case in CASES
        if any(fnmatch(case.name, pattern) for pattern in chosen.only or ["*"])
    ]
    outcomes = {case.name: Outcome(case.name, Status.NOT_RUN) for case in cases}
    host.use_libraries()
    machine = host.describe()
    chosen.output.mkdir(parents=True, exist_ok=True)

    def save() -> None:
        results = {"rehearsal": chosen.rehearse, "quick": chosen.quick, "machine": machine}
        results["cases"] = [asdict(outcome) for outcome in outcomes.values()]
        (chosen.output / "results.json").write_text(json.dumps(results, indent=1))

    save()
    if cause := obstacle(machine, chosen.rehearse):
        print(f"FAILED: no CUDA test ran, as {cause}")
        return 1
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        for outcome in run_cases(cases, chosen.output / "cases.log", deadline):
            outcomes[outcome.name] = outcome
            save()
            print(f"{outcome.name}: {outcome.status}", file=sys.stderr)
    print(summary.of(list(outcomes.values()), machine, rehearsal=chosen.rehearse, quick=chosen.quick))
    return 0 if summary.passed(list(outcomes.values())) else 1


def main() -> int:
    chosen = options.parse()
    if chosen.case:
        return run_here(next(case for case in CASES if case.name == chosen.case), chosen)
    return run_kit(chosen)


if __name__ == "__main__":
    sys.exit(main())
