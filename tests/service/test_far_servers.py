"""A remote stage on a server that the test scripts, built from Triton's own protocol files."""

import contextlib
import itertools
import queue
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from service_support import amount_added, client_of, infer, save_adder
from sluice_tools.client import triton_inputs
from sluice_tools.program import Daemon
from support import call, json_request
from tvm_support import write_pipeline

pytestmark = [pytest.mark.parsers, pytest.mark.threads]

X = {"x": np.zeros((2, 4), np.float32)}


class Adder(service_pb2_grpc.GRPCInferenceServiceServicer):
    def __init__(self):
        self.act = lambda _reply, _context: None

    def ModelReady(self, _request, _context):
        return service_pb2.ModelReadyResponse(ready=True)

    def ModelMetadata(self, _request, _context):
        x, y = ({"name": name, "datatype": "FP32", "shape": [-1, 4]} for name in "xy")
        return service_pb2.ModelMetadataResponse(name="far", inputs=[x], outputs=[y])

    def ModelInfer(self, request, context):
        y = np.frombuffer(request.raw_input_contents[0], np.float32) + 1
        described = {"name": "y", "datatype": "FP32", "shape": request.inputs[0].shape}
        reply = service_pb2.ModelInferResponse(outputs=[described], raw_output_contents=[y.tobytes()])
        self.act(reply, context)
        return reply


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    far, server = Adder(), grpc.server(ThreadPoolExecutor(16))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(far, server)
    stage = {
        "device": f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}",
        "inputs": {"x": "input.x"},
    }
    server.start()
    with Daemon(
        write_pipeline(tmp_path_factory.mktemp("far"), {"far": stage}, y="far.y"),
        "--name=add",
        "--remote-timeout=60s",
    ) as daemon:
        yield far, daemon
    server.stop(None)


@contextlib.contextmanager
def acting(served, act):
    far, daemon = served
    usual, far.act = far.act, act
    try:
        yield daemon
    finally:
        far.act = usual
    assert amount_added(client_of(daemon, tritonclient.grpc)) == 1


def test_eight_requests_are_in_flight_at_once(served):
    together = threading.Barrier(8, timeout=60)
    with acting(served, lambda *_: together.wait()) as daemon, ThreadPoolExecutor(8) as pool:
        assert {
            status
            for status, _ in pool.map(
                lambda _: call(daemon, "/v2/models/add/infer", json_request(X)), range(16)
            )
        } == {200}


def test_a_deadline_and_a_cancellation_reach_the_host(served):
    seen = queue.Queue()

    def hold(_reply, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        seen.put(context.time_remaining())
        seen.put(ended.wait(60))

    with acting(served, hold) as daemon, client_of(daemon, tritonclient.grpc) as client:
        with pytest.raises(tritonclient.utils.InferenceServerException, match="DEADLINE_EXCEEDED"):
            infer(client, "add", X, timeout=2_000_000)
        assert seen.get(timeout=60) <= 2.1
        assert seen.get(timeout=60)

        client.start_stream(lambda **_: None)
        client.async_stream_infer("add", triton_inputs(X, protocol=tritonclient.grpc))
        assert (seen.get(timeout=60) or 1e9) > 1e6
        client.stop_stream(cancel_requests=True)
        assert seen.get(timeout=90)


def test_typed_contents_and_other_outputs_will_do(served):
    def retype(reply, _context):
        reply.outputs[0].contents.fp32_contents.extend(
            np.frombuffer(reply.raw_output_contents.pop(), np.float32)
        )
        reply.outputs.insert(
            0, service_pb2.ModelInferResponse.InferOutputTensor(name="extra", datatype="FP8")
        )

    with acting(served, retype) as daemon:
        assert amount_added(client_of(daemon, tritonclient.grpc)) == 1


@pytest.mark.parametrize(
    ("act", "status", "error"),
    [
        (lambda reply, _: reply.ClearField("outputs"), 500, "output 'y' of its reply: it is missing"),
        (
            lambda reply, _: setattr(reply.outputs[0], "datatype", "INT32"),
            500,
            "it is 'INT32' [2, 4], where the stage has FP32",
        ),
        (lambda reply, _: reply.outputs[0].shape.reverse(), 500, "it is 'FP32' [4, 2]"),
        (lambda reply, _: reply.outputs[0].shape.__setitem__(0, -2), 500, "negative dimension"),
        (lambda reply, _: reply.outputs[0].shape.__setitem__(0, 2**40), 500, "its size is 32, but"),
        (lambda reply, _: reply.outputs[0].shape.extend([1] * 100), 500, "more than 32 dimensions"),
        (lambda reply, _: reply.ClearField("raw_output_contents"), 500, "its contents have 0"),
        (
            lambda reply, _: reply.outputs.insert(0, type(reply).InferOutputTensor(name="z")),
            500,
            "no entry in raw_output_contents",
        ),
        (lambda _, context: context.abort(grpc.StatusCode.INVALID_ARGUMENT, "bad\nrow"), 400, "bad\\x0arow"),
        (lambda _, context: context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "full"), 503, "full"),
    ],
)
def test_a_bad_reply_fails_only_its_request(served, act, status, error):
    with acting(served, act) as daemon:
        code, reply = call(daemon, "/v2/models/add/infer", json_request(X))
    assert code == status
    assert "stage 'far' failed: grpc://127.0.0.1:" in reply["error"]
    assert error in reply["error"]


def test_a_full_queue_fails_only_what_was_refused(served):
    """Triton says UNAVAILABLE then."""
    numbers = itertools.count()

    def refuse_some(_reply, context):
        if next(numbers) % 10 == 0:
            context.abort(grpc.StatusCode.UNAVAILABLE, "Exceeds maximum queue size")

    with acting(served, refuse_some) as daemon:
        statuses = [call(daemon, "/v2/models/add/infer", json_request(X))[0] for _ in range(100)]
    assert statuses == ([503] + [200] * 9) * 10


def test_a_slow_host_that_is_listed_first_gets_few_requests(tmp_path):
    servers, devices, slow_calls = [], [], []
    for act in (lambda *_: slow_calls.append(time.sleep(0.5)), lambda *_: None):
        far, server = Adder(), grpc.server(ThreadPoolExecutor(4))
        far.act = act
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(far, server)
        devices.append(f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        servers.append(server)
        server.start()
    with Daemon(
        write_pipeline(tmp_path, {"far": {"device": devices, "inputs": {"x": "input.x"}}}, y="far.y"),
        "--name=add",
    ) as daemon:
        slow_calls.clear()
        assert {call(daemon, "/v2/models/add/infer", json_request(X))[0] for _ in range(40)} == {200}
    assert len(slow_calls) < 10
    for server in servers:
        server.stop(None)


def test_a_lost_host_is_dialled_ever_less_often(tmp_path):
    model = save_adder(1, tmp_path / "add.onnx")
    with (
        socket.create_server(("127.0.0.1", 0)) as far,
        Daemon(model, f"--device=grpc://127.0.0.1:{far.getsockname()[1]}", "--remote-timeout=50ms"),
    ):
        far.settimeout(4)
        end, dials = time.monotonic() + 4, 0
        with contextlib.suppress(TimeoutError):
            while time.monotonic() < end:
                far.accept()[0].close()
                dials += 1
    assert 1 <= dials <= 10  # a slow machine can only make them fewer
