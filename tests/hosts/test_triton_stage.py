"""The example with its middle stage on NVIDIA's Triton."""

import os
import shutil
import subprocess

import pytest

from service_support import eventually
from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import ROOT, Daemon, sluice_json
from sluice_tools.remote import move_stages
from support import EXAMPLE, example_answer, example_request, refusal, sluice

ENVIRONMENT = ROOT / "build/cluster-env"
TRITON = ENVIRONMENT / "lib/python3.12/site-packages/pytriton/tritonserver"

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
    shutil.copy(TRITON / "python_backend_stubs/3.12/triton_python_backend_stub", model)
    libraries = f"{ENVIRONMENT}/lib:{TRITON.parents[1]}/nvidia_pytriton.libs"
    environment = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": libraries, "PYTHONHOME": str(ENVIRONMENT)}
    command = [
        TRITON / "bin/tritonserver",
        f"--model-repository={model.parent}",
        f"--backend-directory={TRITON}/backends",
    ]
    flags = [f"--grpc-address={host.address}", "--allow-http=false", "--allow-metrics=false"]
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen([*host.launcher, *command, *flags], env=environment, stdout=log, stderr=log)
    try:
        eventually(
            lambda: (
                "Started GRPCInferenceService" in (tmp_path / "log").read_text() or server.poll() is not None
            )
        )
        assert server.poll() is None, (tmp_path / "log").read_text()
        yield f"grpc://{host.address}:8001"
    finally:
        server.terminate()
        server.wait()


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
