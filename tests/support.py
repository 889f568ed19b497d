"""What the Python tests share: building models, running the program, and reading bundles without it."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import yaml
from onnx import numpy_helper

from sluice_tools.client import Reference
from sluice_tools.program import ROOT, SLUICE, sluice_json

CONFIGS = ROOT / "configs"
SANITIZED = any(name in SLUICE.parts for name in ("asan", "tsan"))
CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


def sluice(*arguments, code=0, **options):
    done = subprocess.run(
        [SLUICE, *map(str, arguments)], capture_output=True, text=True, errors="replace", **options
    )
    assert done.returncode in ((0, 1) if code is None else (code,)), done.stderr
    assert "Sanitizer" not in done.stderr, done.stderr
    assert "runtime error" not in done.stderr, done.stderr
    return done


def refusal(*arguments, code=1, **options):
    return sluice(*arguments, code=code, **options).stderr


def blocks_of(page):
    """The language and text of each block of code in a page of the manual."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S)


def parse(text, ir=10, opset=21, weights=None):
    imports = f'["" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: {imports}> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in (weights or {}).items())
    return model


def save(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(model) if isinstance(model, str) else model, path, **options)
    return path


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def sentences(batch, length, seed):
    random = np.random.default_rng(seed)
    mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": random.integers(1000, 30000, (batch, length)) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


def save_layers(path, count=12):
    """A chain of equal layers, from t0 on."""
    body = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(count))
    weights = {f"w{i}": floats(256, 256, seed=i) / 16 for i in range(count)}
    return save(parse(f"g (float[N,256] t0) => (float[N,256] t{count}) {{ {body} }}", weights=weights), path)


def run(source, request, folder, *flags):
    """The outputs of `sluice run`."""
    np.savez(folder / "request.npz", **request)
    sluice("run", source, "--input", folder / "request.npz", "-o", folder / "answer.npz", *flags)
    with np.load(folder / "answer.npz") as answer:
        return dict(answer)


def example_request(seed=0):
    return {"data_0": floats(3, 3, seed=2 * seed), "data_1": floats(3, 3, seed=2 * seed + 1)}


def manifest(bundle):
    return yaml.safe_load((bundle / "pipeline.yaml").read_text())


def stage_models(bundle):
    return [
        onnx.load(bundle / s["lib"], load_external_data=False) for s in manifest(bundle)["stages"].values()
    ]


def run_bundle_in_plain_onnxruntime(bundle, request):
    described = manifest(bundle)
    values = {f"input.{name}": value for name, value in request.items()}
    for name, stage in described["stages"].items():
        feeds = {port: values[source] for port, source in stage["inputs"].items() if source in values}
        values |= {f"{name}.{port}": value for port, value in Reference(bundle / stage["lib"])(feeds).items()}
    return {name: values[source] for name, source in described["outputs"].items()}


def call(daemon, path, body=None, headers=None, method=None):
    """One request on a new connection: its status and JSON."""
    connection = http.client.HTTPConnection(daemon.address, timeout=60)
    try:
        payload = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, payload, headers or {})
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


@contextlib.contextmanager
def reserved_address():
    """Calls to it are refused until a daemon listens there, and nobody else is given its port."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*holder.getsockname())


def connect(daemon):
    host, port = daemon.address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def result_of(reply):
    return {o["name"]: np.array(o["data"], np.float32).reshape(o["shape"]) for o in reply["outputs"]}


def json_request(tensors):
    names = {"float32": "FP32", "int32": "INT32", "int64": "INT64", "object": "BYTES"}
    return {
        "inputs": [
            {"name": name, "shape": list(x.shape), "datatype": names[x.dtype.name], "data": x.tolist()}
            for name, x in tensors.items()
        ]
    }


def raw_request(model, body):
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    return f"{head}\r\n".encode() + body


def kernels_of(model, folder):
    """How many kernels of each kind plain ONNX Runtime runs for the model."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model, options)
    return Counter(
        node.op_type for node in onnx.load(folder / "optimized.onnx", load_external_data=False).graph.node
    )


def stage_kernels(bundle):
    """The same for all the stages of a bundle together, as Sluice runs them."""
    kernels = Counter()
    for stage in sluice_json("inspect", bundle, "--kernels")["stages"]:
        kernels.update(stage["kernels"])
    return kernels
