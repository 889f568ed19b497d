"""What the tests of the daemon as a service share."""

import contextlib
import json
import subprocess
import time
import urllib.request

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families

from sluice_tools.client import triton_inputs
from sluice_tools.program import ROOT
from support import call, connect, floats, json_request, raw_request, save

both_protocols = pytest.mark.parametrize(
    "protocol", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"]
)

# It takes as long as its input says, and gives that input back.
SPINNING = """g (int64 n) => (int64 y) <bool go = {1}, float start = {1}, int64 zero = {0}> {
    spun = Loop(n, go, start) <body = b (int64 i, bool on, float v) => (bool more, float w) { more = Identity(on) w = Sin(v) }>
    whole = Cast<to=7>(spun)  nothing = Mul(whole, zero)  y = Add(n, nothing) }"""
FOREVER = 10**15


def save_adder(amount, file):
    return save(
        f"g (float[N,4] x) => (float[N,4] y) <float c = {{{amount}}}> {{ a = Add(x, c) b = Neg(a) y = Neg(b) }}",
        file,
    )


def write_config(folder, models, **server):
    for model in models.values():
        model.setdefault("stages", 1)
    (folder / "daemon.yaml").write_text(
        json.dumps({"server": server, "models": models}, indent=1, default=str)
    )
    return folder / "daemon.yaml"


def client_of(daemon, protocol, **options):
    return protocol.InferenceServerClient(
        daemon.grpc_address if protocol is tritonclient.grpc else daemon.address, **options
    )


def infer(client, model, tensors, **options):
    protocol = tritonclient.grpc if "grpc" in type(client).__module__ else tritonclient.http
    return client.infer(model, triton_inputs(tensors, protocol=protocol), **options)


def amount_added(client, model="add", **options):
    x = np.round(floats(2, 4))
    (amount,) = np.unique(infer(client, model, {"x": x}, **options).as_numpy("y") - x)
    return amount


def spin_request(count, **parameters):
    body = json.dumps(json_request({"n": np.array([count])}) | {"parameters": parameters}).replace(
        '"shape": [1]', '"shape": []'
    )
    return raw_request("spin", body.encode())


def send_spin(daemon, count, **parameters):
    connection = connect(daemon)
    connection.sendall(spin_request(count, **parameters))
    return connection


def status_line_of(connection):
    with connection, connection.makefile("rb") as reader:
        return reader.readline().decode()


def eventually(condition):
    for _ in range(6000):
        with contextlib.suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.01)
    pytest.fail("it never came true")


def status_of(daemon, model=None):
    status = call(daemon, "/sluice/status")[1]
    return status if model is None else next(item for item in status["models"] if item["name"] == model)


def restarts_of(daemon, model):
    return status_of(daemon, model)["worker_restarts"]


def post(daemon, model, tensors, **parameters):
    """One JSON request on a new connection: its status and reply."""
    request = json_request({name: tensor.ravel() for name, tensor in tensors.items()})
    for described, tensor in zip(request["inputs"], tensors.values(), strict=True):
        described["shape"] = list(tensor.shape)
    return call(daemon, f"/v2/models/{model}/infer", request | {"parameters": parameters})


def metrics_of(daemon):
    """Each sample's value, by its name and its labels' values, as Prometheus's own parser reads them."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{daemon.address}/metrics"
    ) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def write_certificate(folder):
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [ROOT / "build/env/bin/openssl", *command.split()], cwd=folder, check=True, capture_output=True
    )
    return folder / "tls.crt"
