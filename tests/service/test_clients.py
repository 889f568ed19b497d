"""The stock clients, over both protocols."""

import asyncio
import contextlib
import os
import queue
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from service_support import (
    amount_added,
    both_protocols,
    client_of,
    eventually,
    infer,
    metrics_of,
    save_adder,
    status_of,
    write_config,
)
from sluice_tools.client import triton_inputs
from sluice_tools.program import Daemon, sluice_json
from support import call, floats, save, sluice

pytestmark = [pytest.mark.parsers, pytest.mark.threads]

TYPES = {
    "bool": "?",
    "int8": "i1",
    "uint16": "u2",
    "int64": "i8",
    "uint64": "u8",
    "float16": "f2",
    "double": "f8",
    "string": "O",
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    models = {
        name: {
            "source": save(f"g ({name}[] x) => ({name}[] y) {{ y = Identity(x) }}", folder / f"{name}.onnx")
        }
        for name in TYPES
    }
    models["add"] = {"source": save_adder(1, folder / "add.onnx")}
    models["counted"] = {"source": "add.onnx"}
    models["batched"] = {"source": "add.onnx", "max_batch": 8, "max_batch_delay": "1ms"}
    divide = save(
        "g (int64[N] x) => (int64[N] y) <int64 c = {100}> { y = Div(c, x) }", folder / "divide.onnx"
    )
    models["divide"] = {"source": divide, "max_batch": 3, "max_batch_delay": "1h"}
    with Daemon("--config", write_config(folder, models, max_body="16MiB")) as daemon:
        yield daemon


@both_protocols
def test_health_and_metadata(daemon, protocol):
    as_json = {"as_json": True} if protocol is triton else {}
    with client_of(daemon, protocol) as client:
        assert [client.is_server_live(), client.is_server_ready(), client.is_model_ready("add", "1")] == [
            True
        ] * 3
        assert not client.is_model_ready("absent")
        assert {"statistics", "model_repository", "system_shared_memory"} < set(
            client.get_server_metadata(**as_json)["extensions"]
        )
        (x,) = client.get_model_metadata("batched", **as_json)["inputs"]
        assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 4])
        config = client.get_model_config("batched", **as_json)
        config = config.get("config", config)
        assert (config["max_batch_size"], config["output"][0]["data_type"]) == (8, "TYPE_FP32")
        assert [list(map(int, config[side][0]["dims"])) for side in ("input", "output")] == [[4], [4]]


@both_protocols
@pytest.mark.parametrize("name", TYPES)
def test_values_scalars_and_empty_tensors(daemon, protocol, name):
    values = (
        np.array([b"", b"\xff\0"], object)
        if name == "string"
        else np.array([-1, 2**62 + 1]).astype(TYPES[name] if name != "float16" else "i1").astype(TYPES[name])
    )
    with client_of(daemon, protocol) as client:
        for x in (values, values[1:].reshape(()), values[:0].reshape(2, 0)):
            y = infer(client, name, {"x": x}).as_numpy("y")
            assert (y.shape, y.tolist()) == (x.shape, x.tolist())


def test_large_and_compressed_messages(daemon):
    x = floats(400_000, 4)
    with client_of(daemon, triton) as client:
        for algorithm in (None, "gzip", "deflate"):
            part = x[:100] if algorithm else x
            np.testing.assert_array_equal(
                infer(client, "add", {"x": part}, compression_algorithm=algorithm).as_numpy("y"), part + 1
            )
        with pytest.raises(InferenceServerException, match="RESOURCE_EXHAUSTED"):
            infer(client, "add", {"x": np.zeros((2**20 + 1, 4), np.float32)})
        top = infer(
            client,
            "add",
            {"x": np.float32([[1, 5, 3, 2]])},
            outputs=[triton.InferRequestedOutput("y", class_count=1)],
        )
        assert top.as_numpy("y").tolist() == [b"6.000000:1"]


def test_a_stream_keeps_its_order_and_survives_a_bad_request(daemon):
    replies = queue.Queue()
    with client_of(daemon, triton) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for i in range(50):
            x = np.full((1, 3 if i == 7 else 4), i, np.float32)
            client.async_stream_infer("batched", triton_inputs({"x": x}, protocol=triton), request_id=str(i))
        client.stop_stream()
    for i in range(50):
        reply = replies.get_nowait()
        if i == 7:
            assert "input 'x' has shape [1, 3]" in reply.message()
        else:
            assert (reply.get_response().id, reply.as_numpy("y").tolist()) == (str(i), [[i + 1] * 4])


def test_the_asyncio_grpc_client(daemon):
    async def requests():
        for i in range(5):
            yield {"model_name": "add", "inputs": triton_inputs({"x": floats(1, 4, seed=i)}, protocol=triton)}

    async def talk():
        async with tritonclient.grpc.aio.InferenceServerClient(daemon.grpc_address) as client:
            assert await client.is_server_ready()
            unary = await asyncio.gather(
                *[infer(client, "add", {"x": floats(1, 4, seed=i)}) for i in range(5)]
            )
            return unary + [result async for result, _ in client.stream_infer(requests())]

    answers = [result.as_numpy("y") for result in asyncio.run(talk())]
    np.testing.assert_array_equal(answers, [floats(1, 4, seed=i) + 1 for i in range(5)] * 2)


def test_typed_contents_and_what_is_refused(daemon):
    with grpc.insecure_channel(daemon.grpc_address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)

        def ask(model="int8", shape=(2,), raw=(), **contents):
            tensor = {"name": "x", "datatype": "INT8", "shape": shape, "contents": contents}
            try:
                return stub.ModelInfer(
                    service_pb2.ModelInferRequest(model_name=model, inputs=[tensor], raw_input_contents=raw)
                ).raw_output_contents[0]
            except grpc.RpcError as error:
                return f"{error.code().name}: {error.details()}"

        assert ask(int_contents=[-128, 127]) == b"\x80\x7f"
        assert ask(int_contents=[0, 128]) == "INVALID_ARGUMENT: input 'x': it has 128, which INT8 cannot hold"
        assert "its contents have 0" in ask(uint_contents=[1, 2])
        assert "negative" in ask(shape=[-2])
        assert "takes 2 bytes" in ask(raw=[b"abc"])
        assert "and no contents" in ask(raw=[b"ab"], int_contents=[1, 2])
        assert "has 2 entries" in ask(raw=[b"ab", b"ab"])
        assert ask("int9").startswith("NOT_FOUND: unknown model 'int9'; did you mean")
        for method, message, code in [
            ("ModelInfer", b"\xff\xff", "INVALID_ARGUMENT"),
            ("TraceSetting", b"", "UNIMPLEMENTED"),
        ]:
            with pytest.raises(grpc.RpcError, match=code):
                channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(message)


def test_the_standard_health_service(daemon):
    serving = b"\x08\x01"
    with grpc.insecure_channel(daemon.grpc_address) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert [check(b""), check(b"\n\x03add")] == [serving, serving]
        assert next(channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")) == serving
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            check(b"\n\x04lost")


@both_protocols
def test_one_bad_member_of_a_batch_fails_alone(daemon, protocol):
    def divide(by):
        with client_of(daemon, protocol) as client:
            try:
                return infer(client, "divide", {"x": np.array([by])}).as_numpy("y").item()
            except InferenceServerException as error:
                return "division by zero" in str(error)

    before = status_of(daemon, "divide")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(divide, [4, 5, 10])) == [25, 20, 10]
        after = status_of(daemon, "divide")
        assert [after[key] - before[key] for key in ("batches", "batch_rows")] == [1, 3]
        assert list(pool.map(divide, [2, 0, 50])) == [50, True, 2]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Softmax<axis=0>(x)", "its rows are not independent"),
        ("m = ReduceMax(x) y = Sub(x, m)", "its rows are not independent"),
        ("zero = Constant<value_int=0>() y = CumSum(x, zero)", "its rows are not independent"),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "its rows are not independent"),
        ("y = Concat<axis=0>(x, x)", "do not have a row for each row"),
    ],
)
def test_the_probe_catches_a_wrong_word_on_rows(body, reason, tmp_path):
    model = save(f"g (float[N,4] x) => (float[M,4] y) {{ {body} }}", tmp_path / "m.onnx")
    config = write_config(tmp_path, {"m": {"source": model, "max_batch": 8, "rows_independent": True}})
    warning = sluice("check", config).stderr
    assert "'max_batch' has no effect" in warning
    assert reason in warning
    if "Softmax" in body:
        with Daemon("--config", config) as daemon:
            assert call(daemon, "/v2/models/m/config")[1]["max_batch_size"] == 0
            assert reason in status_of(daemon, "m")["plan"]


def test_statistics_metrics_and_status_agree(daemon):
    with client_of(daemon, tritonclient.http) as http, client_of(daemon, triton) as rpc:
        assert [amount_added(client, "counted") for client in (http, rpc, http)] == [1] * 3
        with pytest.raises(InferenceServerException):
            infer(rpc, "counted", {"z": floats(1, 4)})
        (plain,) = http.get_inference_statistics("counted")["model_stats"]
        (typed,) = rpc.get_inference_statistics("counted").model_stats
        assert (
            len(rpc.get_inference_statistics().model_stats)
            == len(http.get_inference_statistics()["model_stats"])
            > 1
        )
    assert [
        plain["inference_stats"][key]["count"] for key in ("success", "fail", "queue", "compute_infer")
    ] == [3, 1, 3, 3]
    assert (typed.inference_count, typed.inference_stats.compute_infer.ns) == (
        3,
        plain["inference_stats"]["compute_infer"]["ns"],
    )

    # The last report stands in for that of a worker that is slow to give one.
    eventually(lambda: metrics_of(daemon)["sluice_stage_duration_seconds_count", "counted", "stage0"] == 3)
    metrics = metrics_of(daemon)
    assert [
        metrics["sluice_requests_total", "counted", outcome] for outcome in ("ok", "invalid", "refused")
    ] == [3, 1, 0]
    assert metrics["sluice_request_duration_seconds_bucket", "counted", "+Inf"] == 3
    assert metrics["sluice_stage_busy_seconds_total", "counted", "stage0"] == pytest.approx(
        typed.inference_stats.compute_infer.ns / 1e9, abs=1e-3
    )
    (model,) = [m for m in sluice_json("status", daemon.address)["models"] if m["name"] == "counted"]
    assert (model["requests"]["ok"], model["rate"], model["stages"][0]["starved"]) == (3, 0, 1)
    assert "counted/stage0" in sluice("status", f"http://{daemon.address}/").stdout


@contextlib.contextmanager
def shared_memory(data):
    file = Path(f"/dev/shm/sluice-test-{os.getpid()}")
    file.write_bytes(data)
    try:
        yield file
    finally:
        file.unlink()


@both_protocols
def test_shared_memory(daemon, protocol):
    x = floats(2, 4)
    with client_of(daemon, protocol) as client, shared_memory(b"12345678" + x.tobytes() + bytes(40)) as file:

        def ask(size=32, offset=32):
            given, wanted = protocol.InferInput("x", [2, 4], "FP32"), protocol.InferRequestedOutput("y")
            given.set_shared_memory("r", 32)
            wanted.set_shared_memory("r", size, offset)
            client.infer("add", [given], outputs=[wanted])

        def refuses(message, action, *arguments):
            with pytest.raises(InferenceServerException, match=message):
                action(*arguments)

        register = client.register_system_shared_memory
        refuses("register it first", ask)
        refuses("needs 99 bytes", register, "r", file.name, 99)
        for key in ("../../etc/passwd", "/etc/passwd", ".."):
            refuses("is not a shared memory key", register, "r", key, 1)
        register("r", "/" + file.name, 72, 8)
        refuses("registered already", register, "r", file.name, 1)
        assert file.name in str(client.get_system_shared_memory_status("r"))
        ask()
        assert file.read_bytes()[40:] == (x + 1).tobytes() + bytes(8)
        refuses("takes 32 bytes", ask, 31)
        refuses("do not fit region", ask, 32, 41)
        os.truncate(file, 0)
        refuses("has 0", ask)
        client.unregister_system_shared_memory()
        assert file.name not in str(client.get_system_shared_memory_status())
