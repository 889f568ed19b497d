"""The example with its middle stage on NVIDIA's Triton."""

import pytest

from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import ROOT, Daemon, sluice_json
from sluice_tools.remote import move_stages
from sluice_tools.three_stage import EXAMPLE, example_answer
from sluice_tools.triton_server import Triton, add_python_backend
from support import example_request, refusal, sluice

ENVIRONMENT = ROOT / "build/cluster-env"

CONFIG = """backend: "python"
input [{name: "data_0" data_type: TYPE_FP32 dims: [3, 3]}, {name: "data_1" data_type: TYPE_FP32 dims: [3, 3]},
       {name: "unused" data_type: TYPE_FP32 dims: [1] optional: true}]
output [{name: "sum" data_type: TYPE_FP32 dims: [3, 3]}]
instance_group [{kind: KIND_CPU}]
"""
MODEL = """import triton_python_backend_utils as utils

class TritonPythonModel:
    def execute(self, requests):
        pairs = ([utils.get_input_tensor_by_name(r, f"data_{i}").as_numpy() for i in (0, 1)] for r in requests)
        return [utils.InferenceResponse([utils.Tensor("sum", x + 2 + y + 3)]) for x, y in pairs]
"""


@pytest.fixture
def triton(new_host, tmp_path):
    host, model = new_host(), tmp_path / "models/summer"
    (model / "1").mkdir(parents=True)
    (model / "config.pbtxt").write_text(CONFIG)
    (model / "1/model.py").write_text(MODEL)
    add_python_backend(ENVIRONMENT, tmp_path)
    with Triton(ENVIRONMENT, tmp_path, host=host.address, launcher=host.launcher) as server:
        yield f"grpc://{server.grpc_address}"


def test_a_stage_on_triton_works_in_the_middle_of_a_pipeline(triton, tmp_path):
    bundle = tmp_path / "example"
    sluice("export", EXAMPLE, "-o", bundle)
    move_stages(bundle, {"second": f"{triton}/summer"})
    requests = [example_request(seed) for seed in range(400)]
    with Daemon(bundle) as daemon:
        for answer, request in zip(infer_all(daemon.address, "example", requests, 16), requests, strict=True):
            assert_same(answer, example_answer(request))
    assert sluice_json("profile", bundle, "--seconds=0.2")["stages"][1]["transfer_ms"]["mean"] > 0
    assert "has no output 'result'" in refusal("check", move_stages(bundle, {"third": f"{triton}/summer"}))
