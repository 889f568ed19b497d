"""NVIDIA's own load generator, unchanged. `make test-system` installs it."""

import csv
import os
import subprocess

import pytest

from service_support import save_adder, write_config
from sluice_tools.program import ROOT, Daemon
from support import EXAMPLE

PREFIX = ROOT / "build/perf-analyzer"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models = {
        "example": {"source": EXAMPLE, "stages": 3},
        "add": {"source": save_adder(1, folder / "add.onnx"), "max_batch": 8},
    }
    with Daemon("--config", write_config(folder, models)) as daemon:
        yield daemon


@pytest.mark.parametrize(
    "flags",
    [
        "-i http -m example",
        # As JSON it sends only as many elements as the second dimension has, so the first must be 1.
        "-i http -m add --async --input-tensor-format json --output-tensor-format json",
        "-i http -m add -b 2 --shared-memory system",
        "-i grpc -m example",
        "-i grpc -m example --streaming",
        "-i grpc -m add -b 2 --async --shared-memory system",
    ],
)
def test_perf_analyzer(daemon, flags, tmp_path):
    address = daemon.grpc_address if "grpc" in flags else daemon.address
    quick = "--concurrency-range 4 --measurement-mode count_windows --measurement-request-count 50 --stability-percentage 999"
    environment = os.environ | {"LD_LIBRARY_PATH": str(next(PREFIX.rglob("libcudart.so.12")).parent)}
    command = [
        PREFIX / "bin/perf_analyzer",
        "-u",
        address,
        *flags.split(),
        *quick.split(),
        "-f",
        "report.csv",
    ]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    with (tmp_path / "report.csv").open() as report:
        (row,) = csv.DictReader(report)
    assert float(row["Inferences/Second"]) > 0
    assert "Execution count" in done.stdout  # so it read the statistics
