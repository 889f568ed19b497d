"""KServe's own client, grpcurl and nginx. `make test-system` installs the first two."""

import json
import shutil
import subprocess

import pytest

from service_support import eventually, write_config
from sluice_tools.program import ROOT, Daemon
from support import call, save

CLIENTS = ROOT / "build/clients-env/bin"

KSERVE = """
import asyncio, sys, numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig

def request(binary):
    x = InferInput("x", [3], "FP32")
    x.set_data_from_numpy(np.array([1, np.nan, 3], np.float32), binary_data=binary)
    return InferRequest(model_name="m", infer_inputs=[x], parameters={"binary_data_output": binary})

async def main(url, address):
    rest, rpc = InferenceRESTClient(RESTConfig(protocol="v2")), InferenceGRPCClient(address)
    assert await rest.is_server_ready(url) and await rest.is_model_ready(url, "m") and await rpc.is_model_ready("m")
    for binary in (False, True):
        for reply in (await rest.infer(url, request(binary), model_name="m"), await rpc.infer(request(binary))):
            print(reply.outputs[0].as_numpy().tolist())

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
def daemon(tmp_path):
    model = save("g (float[N] x) => (float[N] y) { y = Neg(x) }", tmp_path / "m.onnx")
    with Daemon("--config", write_config(tmp_path, {"m": {"source": model}})) as running:
        yield running


def test_kserves_clients_send_nan(daemon):
    printed = subprocess.check_output(
        [CLIENTS / "python", "-c", KSERVE, f"http://{daemon.address}", daemon.grpc_address], text=True, env={}
    )
    assert printed.splitlines() == ["[-1.0, nan, -3.0]"] * 4


def test_grpcurl_needs_no_files(daemon):
    def grpcurl(*words, data="{}"):
        return subprocess.check_output(
            [CLIENTS / "grpcurl", "-plaintext", "-d", data, daemon.grpc_address, *words], text=True, env={}
        )

    service = "inference.GRPCInferenceService"
    assert grpcurl("list").split() == ["grpc.health.v1.Health", service]
    assert "rpc ModelStreamInfer ( stream" in grpcurl("describe", service)
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    assert json.loads(grpcurl(f"{service}/ServerLive")) == {"live": True}
    request = {
        "model_name": "m",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "contents": {"fp32_contents": [2]}}],
    }
    assert json.loads(grpcurl(f"{service}/ModelInfer", data=json.dumps(request)))["raw_output_contents"] == [
        "AAAAwA=="
    ]


@pytest.mark.skipif(not shutil.which("nginx"), reason="needs Debian's nginx-light")
def test_a_plain_nginx_passes_requests_and_no_privilege(daemon, tmp_path):
    def status(path, *flags):
        curl = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", "--unix-socket", tmp_path / "front"]
        return subprocess.run(
            [*curl, *flags, f"http://localhost{path}"], capture_output=True, text=True
        ).stdout

    folders = " ".join(
        f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    server = (
        f"server {{ listen unix:{tmp_path}/front; location / {{ proxy_pass http://{daemon.address}; }} }}"
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {folders} {server} }}"
    )
    with subprocess.Popen(["nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as proxy:
        try:
            eventually(lambda: status("/v2/models/m") == "200")
            assert status("/v2/repository/models/m/unload", "-d", "{}") == "403"
        finally:
            proxy.terminate()
    assert call(daemon, "/v2/models/m/ready")[0] == 200
