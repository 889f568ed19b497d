"""A pipeline under steady load allocates no tensor memory, as counted at the C library."""

import pytest
import tritonclient.http

from service_support import client_of, infer
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import ROOT, Daemon
from sluice_tools.real_tvm import FIXTURES, read_folder
from support import floats, save_layers

COUNTER = ROOT / "build/release/tests/allocations/liballocation-log.so"


def onnx_case(folder):
    model, requests = (
        save_layers(folder / "layers.onnx", 6),
        [{"t0": floats(32, 256, seed=i)} for i in range(2)],
    )
    return (
        [model, "--shape=t0=32x256", "--engine=onnxruntime"],
        requests,
        list(map(Reference(model), requests)),
    )


def tvm_case(_):
    fixture = FIXTURES / "residual"
    return [fixture / "model"], read_folder(fixture / "requests"), read_folder(fixture / "answers")


@pytest.mark.parametrize("case", [onnx_case, tvm_case])
def test_steady_requests_allocate_no_tensor(case, tmp_path):
    source, requests, answers = case(tmp_path)
    dots = tmp_path / "dots"
    launcher = ["env", f"LD_PRELOAD={COUNTER}"]
    with (
        dots.open("w") as log,
        Daemon(*source, "--stages=3", "--name=m", log=log, launcher=launcher) as daemon,
        client_of(daemon, tritonclient.http) as client,
    ):

        def allocations_for(rounds):
            before = dots.stat().st_size
            for request, answer in list(zip(requests, answers, strict=True)) * rounds:
                result = infer(client, "m", request)
                assert_same({name: result.as_numpy(name) for name in answer}, answer)
            return dots.stat().st_size - before

        assert allocations_for(10) > 0  # the first ones fill the pools, which shows that they are counted
        allocations_for(20)
        shared = daemon.summed_bytes("status", "RssShmem:")
        assert allocations_for(200) == 0
        assert daemon.summed_bytes("status", "RssShmem:") < 2 * shared
