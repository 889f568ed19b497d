"""The runner's limits, with shell commands for cases."""

import time
from pathlib import Path

import pytest

from service_support import eventually
from sluice_kit import summary
from sluice_kit.runner import Job, Outcome, Status, run_all


def run_scripts(folder, scripts, seconds=60, total=600):
    """A script finds the path of its report in $0."""
    jobs = [
        Job(name, seconds, ["sh", "-c", script, str(folder / name)], folder / name)
        for name, script in scripts.items()
    ]
    with (folder / "log").open("w") as log:
        return list(run_all(jobs, time.monotonic() + total, log))


def has_ended(pid_file):
    try:
        return ") Z " in Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_it_goes_on_past_a_failure_a_crash_and_a_hang(tmp_path):
    scripts = {
        "fails": """echo '{"note": "wrong"}' > $0; echo details; exit 1""",
        "crashes": "kill -KILL $$",
        "hangs": """trap '' TERM; echo '{"figures": {"rate": 3}}' > $0; sleep 600""",
        "skips": """echo '{"skipped": true}' > $0""",
        "passes": "true",
    }
    fails, crashes, hangs, skips, passes = run_scripts(tmp_path, scripts, seconds=2)
    assert (fails.status, fails.note) == (Status.FAILED, "wrong")
    assert (crashes.status, crashes.note) == (Status.FAILED, "it ended with -9")
    assert (hangs.status, hangs.figures) == (Status.TIMED_OUT, {"rate": 3})
    assert (skips.status, passes.status) == (Status.SKIPPED, Status.PASSED)
    assert "==== fails\ndetails\n" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("ending", ["true", "false", "wait"])
def test_nothing_outlives_its_case(tmp_path, ending):
    run_scripts(tmp_path, {"case": f"sleep 600 & echo $! > $0.pid; {ending}"}, seconds=1)
    eventually(lambda: has_ended(tmp_path / "case.pid"))


def test_the_total_limit_cuts_a_case_short_and_leaves_the_rest(tmp_path):
    outcomes = run_scripts(tmp_path, {"hangs": "sleep 600", "late": "true"}, seconds=600, total=1)
    assert [outcome.status for outcome in outcomes] == [Status.TIMED_OUT, Status.NOT_RUN]


@pytest.mark.parametrize(
    ("statuses", "verdict"),
    [
        ([Status.PASSED, Status.SKIPPED], "PASSED: 1 passed, 1 skipped"),
        ([Status.PASSED, Status.TIMED_OUT], "FAILED: 1 passed, 1 timed out"),
        ([Status.PASSED, Status.NOT_RUN], "FAILED: 1 passed, 1 not run"),
        ([Status.SKIPPED], "FAILED: no CUDA test ran, 1 skipped"),
        ([], "FAILED: no CUDA test ran"),
    ],
)
def test_the_verdict(statuses, verdict):
    assert summary.verdict([Outcome("case", status) for status in statuses]) == verdict
