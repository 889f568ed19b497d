"""The Open Inference Protocol, through the stock Triton client, curl and raw sockets."""

import asyncio
import gzip
import json
import socket
import subprocess

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio
from tritonclient.utils import InferenceServerException

from sluice_tools.client import assert_same, infer_all, triton_inputs
from sluice_tools.program import Daemon
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import call, connect, example_request, floats, json_request, parse, result_of, save

pytestmark = [pytest.mark.parsers, pytest.mark.threads]

INFER = "/v2/models/example/infer"
JSON_LENGTH = "Inference-Header-Content-Length"
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
REALS = {"float16": np.float16, "float": np.float32, "double": np.float64}
VALUES = {
    "bool": np.array([True, False, True, True]),
    "string": np.array([b"", 'é"\\\n'.encode(), b"a\0b", b"x" * 70000], object),
    **{name: np.array([np.iinfo(name).min, 0, 1, np.iinfo(name).max], name) for name in INTEGERS},
    **{
        name: np.array(
            [np.finfo(t).min, np.finfo(t).smallest_subnormal, -0.0, 0.1, np.inf, -np.inf, np.nan, 1], t
        )
        for name, t in REALS.items()
    },
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in [*VALUES, "bfloat16"]:
        save(f"g ({name}[] x) => ({name}[] y) {{ y = Identity(x) }}", folder / f"{name}.onnx")
    save(
        "g (float[N,4] a, float[N,4] b) => (float[N,4] sum, float[N,4] a) { sum = Add(a, b) }",
        folder / "pair.onnx",
    )
    save("g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }", folder / "negate.onnx")
    save("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }", folder / "join.onnx")
    lookup = "g (int64[N] ids) => (float[N,4] y) { wide = Abs(ids) y = Gather(table, wide) }"
    save(parse(lookup, weights={"table": floats(10, 4)}), folder / "lookup.onnx")
    models = {path.stem: {"source": path.name, "stages": 1} for path in folder.glob("*.onnx")}
    models |= {"example": {"source": str(EXAMPLE)}, "lookup": {"source": "lookup.onnx", "cuts": ["wide"]}}
    (folder / "daemon.yaml").write_text(json.dumps({"server": {"max_body": "8MiB"}, "models": models}))
    with Daemon("--config", folder / "daemon.yaml") as running:
        yield running


@pytest.fixture
def client(daemon):
    with triton.InferenceServerClient(daemon.address) as connected:
        yield connected


def test_health_metadata_and_config(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("pair", "1")
    assert not client.is_model_ready("pair", "2")
    assert not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata, config = client.get_model_metadata("pair"), client.get_model_config("pair")
    assert metadata["inputs"] == [{"name": name, "datatype": "FP32", "shape": [-1, 4]} for name in "ab"]
    assert metadata["versions"] == ["1"]
    assert config["max_batch_size"] == 0
    assert config["output"][0] == {"name": "sum", "data_type": "TYPE_FP32", "dims": [-1, 4]}
    assert client.get_model_config("string")["input"][0]["data_type"] == "TYPE_STRING"
    with pytest.raises(InferenceServerException, match="did you mean 'pair'"):
        client.get_model_metadata("pairs")


@pytest.mark.parametrize("binary_out", [True, False], ids=["binary out", "json out"])
@pytest.mark.parametrize("binary_in", [True, False], ids=["binary in", "json in"])
@pytest.mark.parametrize("name", VALUES)
def test_every_datatype_comes_back_exactly(client, name, binary_in, binary_out):
    values = VALUES[name]
    for array in (values.reshape(2, -1), values[3:4].reshape(()), values[:0].reshape(2, 0)):
        wanted = [triton.InferRequestedOutput("y", binary_data=binary_out)]
        result = client.infer(name, triton_inputs({"x": array}, binary=binary_in), outputs=wanted).as_numpy(
            "y"
        )
        assert result.shape == array.shape
        if name == "string":
            assert [v if isinstance(v, bytes) else v.encode() for v in result.flat] == list(array.flat)
        else:
            assert result.tobytes() == array.tobytes()
            assert result.dtype == array.dtype or array.size == 0  # the client makes all empty ones float64


def test_bfloat16(client, daemon):
    values = floats(6)
    rounded = values.astype(ml_dtypes.bfloat16).astype(np.float32)
    tensor = triton.InferInput("x", [6], "BF16")
    tensor.set_data_from_numpy(rounded)
    np.testing.assert_array_equal(client.infer("bfloat16", [tensor]).as_numpy("y"), rounded)
    body = {"inputs": [{"name": "x", "shape": [6], "datatype": "BF16", "data": values.tolist()}]}
    np.testing.assert_array_equal(result_of(call(daemon, "/v2/models/bfloat16/infer", body)[1])["y"], rounded)


def test_bytes_that_are_not_text_need_the_binary_form(client):
    inputs = triton_inputs({"x": np.array([b"\xff\0\xfe"], object)})
    assert client.infer("string", inputs).as_numpy("y").tolist() == [b"\xff\0\xfe"]
    with pytest.raises(InferenceServerException, match=r"output 'y'.*binary_data"):
        client.infer("string", inputs, outputs=[triton.InferRequestedOutput("y", binary_data=False)])


def test_mixed_forms_ids_and_chosen_outputs(client):
    a, b = floats(5, 4), floats(5, 4, seed=1)
    inputs = triton_inputs({"b": b}) + triton_inputs({"a": a}, binary=False)
    wanted = [triton.InferRequestedOutput("a"), triton.InferRequestedOutput("sum", binary_data=False)]
    result = client.infer("pair", inputs, outputs=wanted, request_id='i"d\n', model_version="1", priority=1)
    assert result.get_response()["id"] == 'i"d\n'
    assert [output["name"] for output in result.get_response()["outputs"]] == ["a", "sum"]
    assert_same({name: result.as_numpy(name) for name in ("a", "sum")}, {"a": a, "sum": a + b}, tolerance=0)


def test_a_carelessly_shared_symbol_does_not_refuse_what_runs(daemon):
    request = {"a": floats(2), "b": floats(5)}
    assert_same(
        infer_all(daemon.address, "join", [request])[0], {"y": np.concatenate([floats(2), floats(5)])}
    )


def test_classification_ranks_whole_rows(client):
    def classes(scores):
        inputs = triton_inputs({"x": np.array(scores, np.int32)})
        wanted = [triton.InferRequestedOutput("y", class_count=2)]
        return client.infer("int32", inputs, outputs=wanted).as_numpy("y").tolist()

    assert classes([[[[5]], [[9]], [[7]]]]) == [b"9:1", b"7:2"]
    assert classes([[[5], [9]], [[7], [1]]]) == [[b"9:1", b"5:0"], [b"7:0", b"1:1"]]
    assert classes([5, 9, 7]) == [b"9:1", b"7:2"]


def test_classification(client):
    inputs = triton_inputs({"x": np.array([[3, 1, 2, 9], [0, 4, np.nan, -1.5]], np.float32)})
    result = client.infer("negate", inputs, outputs=[triton.InferRequestedOutput("y", class_count=2)])
    assert result.as_numpy("y").tolist() == [
        [b"-1.000000:1", b"-2.000000:2"],
        [b"1.500000:3", b"-0.000000:0"],
    ]


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(client, algorithm):
    x = floats(50000, 4)
    result = client.infer("negate", triton_inputs({"x": x}), request_compression_algorithm=algorithm)
    np.testing.assert_array_equal(result.as_numpy("y"), -x)


def test_the_asyncio_client(daemon):
    async def send_all():
        async with tritonclient.http.aio.InferenceServerClient(daemon.address) as client:
            return await asyncio.gather(
                *(client.infer("example", triton_inputs(example_request(i))) for i in range(30))
            )

    for i, result in enumerate(asyncio.run(send_all())):
        assert_same({"result": result.as_numpy("result")}, example_answer(example_request(i)))


def test_concurrent_clients_each_get_their_own_answers(daemon):
    requests = [example_request(i) for i in range(1000)]
    for request, answer in zip(requests, infer_all(daemon.address, "example", requests, 16), strict=True):
        assert_same(answer, example_answer(request), tolerance=0)


def curl(*arguments):
    command = ["curl", "--silent", "--show-error", "--fail-with-body", "--noproxy", "*", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True)


@pytest.mark.parametrize("flags", [[], ["--http1.0"], ["-H", "Transfer-Encoding: chunked"]], ids=str)
def test_curl(daemon, flags, tmp_path):
    x = floats(30000, 4)  # over 1 MiB, so curl asks before it sends
    (tmp_path / "body").write_text(json.dumps(json_request({"x": x}), indent=1), "utf-8-sig", newline="\r\n")
    done = curl(
        "-v", *flags, "--data-binary", f"@{tmp_path}/body", f"{daemon.address}/v2/models/neg%61te/infer?q=1"
    )
    assert_same(result_of(json.loads(done.stdout)), {"y": -x}, tolerance=0)
    assert (b"< HTTP/1.1 100 Continue" in done.stderr) == (flags != ["--http1.0"])


def test_curl_reuses_its_connection(daemon):
    url = f"{daemon.address}/v2/health/live"
    assert curl("-w", "%{num_connects}", url, url).stdout == b'{"live":true}1{"live":true}0'


def test_a_bare_tensor(daemon, tmp_path):
    floats(3, 4).tofile(tmp_path / "body")
    url = f"{daemon.address}/v2/models/negate/infer"
    reply = curl("-H", f"{JSON_LENGTH}: 0", "--data-binary", f"@{tmp_path}/body", url).stdout
    assert reply.endswith(b"}]}" + (-floats(3, 4)).tobytes())
    assert (
        "input 'x': 5 bytes do not make"
        in call(daemon, "/v2/models/negate/infer", b"12345", {JSON_LENGTH: "0"})[1]["error"]
    )


def changed(**members):
    body = json_request({"a": floats(2, 4), "b": floats(2, 4)})
    body["inputs"][1] |= members
    return body


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (changed(name="bb"), "no input 'bb'; did you mean 'b'?"),
        (changed(name="a"), "input 'a': it is given twice"),
        (changed(name=None), "input number 2 has no name"),
        (changed(datatype="INT32"), "input 'b' has datatype INT32, but the model takes FP32 [N, 4]"),
        (changed(datatype="float"), "input 'b' has the unknown datatype 'float'"),
        (changed(datatype=4), "input 'b': its datatype must be"),
        (changed(shape=[4, 2]), "input 'b' has shape [4, 2], but the model takes FP32 [N, 4]"),
        (changed(shape=[3, 4], data=[0] * 12), "input 'b' has shape [3, 4], but its dimension 'N' should be 2, as in input 'a'"),
        (changed(shape=[-1, 4]), "input 'b': its shape must be"),
        (changed(shape="2x4"), "input 'b': its shape must be"),
        (changed(shape=[1] * 100), "input 'b': its shape must be"),
        (changed(shape=None), "input 'b' needs a shape"),
        (changed(shape=[2**40, 4]), "input 'b': its shape [1099511627776, 4] needs"),
        (changed(shape=[2**62, 4]), "input 'b': shape [4611686018427387904, 4] has too many elements"),
        (changed(data=[1] * 7), "input 'b': its shape [2, 4] needs 8 elements, but its data has 7"),
        (changed(data=[1] * 9), "input 'b': its shape [2, 4] needs 8 elements, but its data has 9"),
        (changed(data=[1] * 7 + ["1"]), "input 'b': element 7 is '\"1\"', which FP32 cannot hold"),
        (changed(data=None), "input 'b': it needs either data or binary_data_size"),
        (changed(data=None, parameters={"binary_data_size": 31}), "input 'b': its binary_data_size is 31, but FP32 [2, 4] takes 32"),
        (changed(data=None, shape=[2**40, 4], parameters={"binary_data_size": 2**44}), "input 'b': its binary_data_size is 17592186044416, but the body has only 0"),
        (changed(parameters={"shared_memory_region": "r"}), "it is in shared memory, so it takes no data"),
        (json_request({"a": floats(2, 4)}), "input 'b' is missing"),
        (changed() | {"outputs": [{"name": "summ"}]}, "no output 'summ'; did you mean 'sum'?"),
        (changed() | {"id": 7}, "'id' must be a string"),
        (json.dumps(changed(data="D")).replace('"D"', "[" * 100000 + "]" * 100000), "input 'b': its data is nested more than"),
        (json.dumps(changed())[:-3], "not valid JSON"),
        (json.dumps(changed()) + "{}", "text follows the JSON"),
        (json.dumps(changed(other="D")).replace('"D"', ':1'), "not valid JSON"),
        (json.dumps(changed(other="D")).replace('"D"', "[" * 100000 + "]" * 100000), "nested more than 32 levels"),
        ("[]", "must be a JSON object"),
        ("", "not valid JSON"),
    ],
    ids=lambda value: str(value)[:40],
)  # fmt: skip
def test_a_wrong_request_gets_a_400_that_says_why(daemon, body, message):
    status, reply = call(daemon, "/v2/models/pair/infer", body)
    assert status == 400
    assert message in reply["error"]


@pytest.mark.parametrize(
    ("model", "datatype", "size", "tail", "message"),
    [
        ("bool", "BOOL", 1, b"\2", "input 'x': each byte of a BOOL tensor must be 0 or 1"),
        ("bool", "BOOL", 1, b"\1\1", "1 bytes too many after input 'x'"),
        ("string", "BYTES", 5, b"\xff\xff\xff\xffa", "input 'x': its bytes end inside an element"),
        ("string", "BYTES", 6, b"\1\0\0\0ab", "input 'x': 1 bytes follow its last element"),
    ],
)
def test_wrong_binary_data(daemon, model, datatype, size, tail, message):
    tensor = {"name": "x", "shape": [1], "datatype": datatype, "parameters": {"binary_data_size": size}}
    header = json.dumps({"inputs": [tensor]}).encode()
    status, reply = call(daemon, f"/v2/models/{model}/infer", header + tail, {JSON_LENGTH: str(len(header))})
    assert status == 400
    assert message in reply["error"]


def test_a_refusal_leaves_the_connection_usable(client):
    with pytest.raises(InferenceServerException, match="input 'x' has shape"):
        client.infer("negate", triton_inputs({"x": floats(500_000, 3)}))
    np.testing.assert_array_equal(
        client.infer("negate", triton_inputs({"x": floats(2, 4)})).as_numpy("y"), -floats(2, 4)
    )


def test_a_wrong_tensor_is_refused_before_its_bytes_arrive(daemon):
    tensor = {
        "name": "x",
        "shape": [10**6],
        "datatype": "FP32",
        "parameters": {"binary_data_size": 4 * 10**6},
    }
    header = json.dumps({"inputs": [tensor]})
    lengths = f"{JSON_LENGTH}: {len(header)}\r\nContent-Length: {len(header) + 4 * 10**6}"
    with connect(daemon) as raw:
        raw.sendall(
            f"POST /v2/models/negate/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n{header}".encode()
        )
        assert raw.recv(4096).startswith(b"HTTP/1.1 400")


def test_a_stage_failure_fails_that_request_alone(daemon):
    status, reply = call(daemon, "/v2/models/lookup/infer", json_request({"ids": np.array([1, 99])}))
    assert status == 400
    assert reply["error"].startswith("stage 'stage1' failed")
    status, reply = call(daemon, "/v2/models/lookup/infer", json_request({"ids": np.array([1, -9])}))
    assert_same(result_of(reply), {"y": floats(10, 4)[[1, 9]]})


def test_limits_and_unknown_routes(daemon):
    too_large = bytes(9 * 2**20)
    assert call(daemon, INFER, too_large)[0] == 413
    assert call(daemon, INFER, iter([too_large]))[0] == 413  # chunked
    assert call(daemon, INFER, gzip.compress(too_large), {"Content-Encoding": "gzip"})[0] == 413
    assert call(daemon, INFER, gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"})[0] == 400
    assert call(daemon, INFER, b"{}", {"Content-Encoding": "br"})[0] == 415
    assert call(daemon, INFER, b"{}", {JSON_LENGTH: "3"})[0] == 400
    assert call(daemon, "/v2", headers={"X": "x" * 40000})[0] == 400
    assert call(daemon, INFER)[0] == 405
    assert call(daemon, "/v2", b"")[0] == 405
    assert call(daemon, "/v3/models")[0] == 404
    assert call(daemon, "/v2/models/%ff%0a%/infer", b"{}")[0] == 404


def test_requests_in_pieces_back_to_back_or_abandoned(daemon):
    body = json.dumps(json_request(example_request()))
    request = (
        f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
    )
    for size in (0, 10, len(request) - 10, len(request)):
        with connect(daemon) as raw:
            raw.sendall(request[:size])
    with connect(daemon) as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request:
            raw.sendall(bytes([byte]))
        raw.sendall(
            request * 3 + b"HEAD /v2 HTTP/1.1\r\nHost: localhost\r\n\r\n\x16\x03\x01 not HTTP\r\n\r\n"
        )
        replies = raw.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    assert [reply[:3] for reply in replies] == [b"200"] * 5 + [b"400"]
    assert replies[4].endswith(b"\r\n\r\n")
    for reply in replies[:4]:
        assert_same(result_of(json.loads(reply.split(b"\r\n\r\n")[1])), example_answer(example_request()))
