"""NVIDIA's own load generator, unchanged. `make test-system` installs it."""

import pytest

from service_support import save_adder, write_config
from sluice_tools.perf_analyzer import perf_analyzer
from sluice_tools.program import Daemon
from sluice_tools.three_stage import EXAMPLE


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
def test_perf_analyzer(daemon, flags):
    address = daemon.grpc_address if "grpc" in flags else daemon.address
    quick = "--concurrency-range 4 --measurement-mode count_windows --measurement-request-count 50"
    report, printed = perf_analyzer("-u", address, *flags.split(), *quick.split())
    assert float(report["Inferences/Second"]) > 0
    assert "Execution count" in printed  # so it read the statistics
