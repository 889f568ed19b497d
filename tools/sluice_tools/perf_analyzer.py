"""NVIDIA's own load generator, unchanged. The Makefile installs it."""

import csv
import os
import subprocess
import tempfile
from pathlib import Path

from sluice_tools.program import ROOT

PREFIX = ROOT / "build/perf-analyzer"


def perf_analyzer(*arguments: object) -> tuple[dict[str, str], str]:
    """Its report of one level of load, and what it printed. It does not wait for the figures to settle."""
    environment = os.environ | {"LD_LIBRARY_PATH": str(next(PREFIX.rglob("libcudart.so.12")).parent)}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.csv")
        command = [PREFIX / "bin/perf_analyzer", *arguments, "--stability-percentage", 999, "-f", report]
        done = subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, text=True, timeout=120, check=False
        )
        if done.returncode != 0:
            raise RuntimeError(done.stdout + done.stderr)
        (row,) = csv.DictReader(report.read_text().splitlines())
    return row, done.stdout
