"""What Triton's clients and HTTP's rules expect."""

import json

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from service_support import both_protocols, client_of, infer, post, write_config
from sluice_tools.program import Daemon
from support import call, connect, floats, json_request, save

pytestmark = pytest.mark.parsers

SCORES = {"x": np.array([[1, 5, 10, 4]], np.float32)}
BODY = json.dumps(json_request(SCORES))


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    graphs = {
        "echo": "g (float[N,4] x) => (float[N,4] y) { y = Identity(x) }",
        "pick": "g (int64[1] x) => (float[1] y) <float[2] d = {1, 2}> { y = GatherElements(d, x) }",
        "short": "g (float[L] x) => (float[L] y) <float[3] w = {1, 2, 3}, int64[1] z = {0}> { n = Shape(x) p = Slice(w, z, n) [add] y = Add(x, p) }",
        "number": "g (string[1] x) => (float[1] y) { y = Cast<to=1>(x) }",
    }
    models = {name: {"source": save(graph, folder / f"{name}.onnx")} for name, graph in graphs.items()}
    models["batched"] = models["echo"] | {"max_batch": 4}
    with Daemon("--config", write_config(folder, models)) as running:
        yield running


@both_protocols
def test_tritons_examples_for_shared_memory_can_start(daemon, protocol):
    with client_of(daemon, protocol) as client:
        client.unregister_cuda_shared_memory()
        client.unregister_cuda_shared_memory("r")
        assert len(getattr(status := client.get_cuda_shared_memory_status(), "regions", status)) == 0
        with pytest.raises(InferenceServerException, match="use system shared memory"):
            client.register_cuda_shared_memory("r", b"AAAA", 0, 16)


@both_protocols
@pytest.mark.parametrize(("model", "shape"), [("echo", (2,)), ("batched", (1, 2))])
def test_classes_have_a_batch_axis_only_if_the_model_does(daemon, protocol, model, shape):
    with client_of(daemon, protocol) as client:
        classes = infer(
            client, model, SCORES, outputs=[protocol.InferRequestedOutput("y", class_count=2)]
        ).as_numpy("y")
    assert (classes.shape, classes.ravel().tolist()) == (shape, [b"10.000000:2", b"5.000000:1"])


def test_null_is_nan(daemon):
    reply = call(daemon, "/v2/models/echo/infer", BODY.replace("5.0", "null"))[1]
    assert reply["outputs"][0]["data"] == [1, None, 10, 4]


@pytest.mark.parametrize(
    ("model", "x", "words"),
    [
        (
            "pick",
            np.array([9]),
            "a node (GatherElements) cannot take this request: GatherElements op: Out of range",
        ),
        (
            "short",
            floats(5),
            "node 'add' (Add) cannot take this request: the sizes 3 and 5 do not match; an input may be longer",
        ),
        ("number", np.array(["many"], object), "a string is not a number"),
    ],
)
def test_a_clients_mistake_is_a_400_in_plain_words(daemon, model, x, words):
    status, reply = post(daemon, model, {"x": x})
    assert status == 400
    assert words in reply["error"]
    assert "::" not in reply["error"]


def posting(version, headers=""):
    return f"POST /v2/models/echo/infer HTTP/{version}\r\nHost: localhost\r\n{headers}Content-Length: {len(BODY)}\r\n"


@pytest.mark.parametrize(
    ("head", "status", "header"),
    [
        ("GET http://localhost:1/v2 HTTP/1.1\r\nHost: localhost\r\n", 200, "Date: "),
        ("GET http://page.example/v2 HTTP/1.1\r\nHost: localhost\r\n", 403, " GMT\r\n"),
        ("GET /v2 HTTP/1.1\r\n", 400, ""),
        ("GET /v2 HTTP/1.1\r\nHost: localhost\r\nHost: localhost\r\n", 400, ""),
        ("GET /v2 HTTP/1.0\r\n", 200, ""),
        ("OPTIONS /v2/models/echo/infer HTTP/1.1\r\nHost: localhost\r\n", 200, "Allow: POST"),
        (posting("1.0", "Expect: 100-continue\r\n"), 200, ""),
        (posting("1.1", "Connection: Upgrade\r\nUpgrade: h2c\r\n"), 200, ""),
        (posting("1.1", "Content-Encoding: zstd\r\n"), 415, "Accept-Encoding: gzip, deflate"),
    ],
)
def test_http(daemon, head, status, header):
    with connect(daemon) as connection:
        connection.sendall(f"{head}\r\n{BODY if head.startswith('POST') else ''}".encode())
        reply = connection.recv(9999).decode()
    assert reply.startswith(f"HTTP/1.1 {status}")
    assert header in reply
