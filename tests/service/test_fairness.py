"""No client and no model can take what the others need."""

import contextlib
import fcntl
import gzip
import os
import queue
import resource
import select
import signal
import socket
import threading
import time

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

from service_support import (
    FOREVER,
    SPINNING,
    amount_added,
    client_of,
    eventually,
    post,
    save_adder,
    send_spin,
    status_line_of,
    status_of,
    write_config,
)
from sluice_tools.program import Daemon
from support import CPUS, SANITIZED, call, connect, floats, raw_request, refusal, save

pytestmark = [pytest.mark.parsers, pytest.mark.threads]

MIB = 2**20
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]


def serve(folder, log=None, spin=None, **server):
    models = {
        "spin": {
            "source": save(SPINNING, folder / "spin.onnx"),
            "devices": [f"cpu:{CPUS[0]}"],
            **(spin or {}),
        },
        "add": {"source": save_adder(1, folder / "add.onnx")},
        "large": {
            "source": save("g (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }", folder / "large.onnx")
        },
    }
    return Daemon("--config", write_config(folder, models, drain_timeout="0", **server), log=log)


def in_flight(daemon):
    return status_of(daemon)["bytes_in_flight"]


def adds(daemon, size=16):
    """Whether a request of about this many bytes is answered."""
    return post(daemon, "add", {"x": np.zeros((size // 16, 4), np.float32)})[0] == 200


def begin_upload(daemon, size, sent, model="add"):
    connection = connect(daemon)
    connection.sendall(raw_request(model, b" " * size)[: sent - size])
    return connection


def large_message(size):
    tensor = {"name": "n", "datatype": "INT64", "shape": [1], "contents": {"int64_contents": [size // 4]}}
    return service_pb2.ModelInferRequest(model_name="large", inputs=[tensor])


def is_closed(connection):
    connection.setblocking(False)
    try:
        while connection.recv(MIB):
            pass
    except BlockingIOError:
        return False
    return True


def test_headers_hold_nothing(tmp_path):
    with serve(tmp_path, max_bytes_in_flight="4MiB") as daemon, contextlib.ExitStack() as held:
        for _ in range(16):
            held.enter_context(begin_upload(daemon, 2 * MIB, 0))
        assert adds(daemon, MIB // 8)
        assert in_flight(daemon) < MIB
        assert "413" in status_line_of(begin_upload(daemon, 4 * MIB, 0))


def test_stalled_uploads_leave_other_models_their_share_and_then_make_way(tmp_path):
    with serve(tmp_path, max_bytes_in_flight="24MiB") as daemon, contextlib.ExitStack() as held:
        uploads = [held.enter_context(begin_upload(daemon, MIB, MIB - 1, "large")) for _ in range(30)]
        eventually(lambda: in_flight(daemon) >= 14 * MIB)
        assert in_flight(daemon) <= 16 * MIB
        assert adds(daemon, MIB // 2)
        assert post(daemon, "large", {"n": np.array([4])})[0] == 200
        padded = b'{"inputs":[{"name":"n","datatype":"INT64","shape":[1],"data":[4]}]}' + b" " * 3 * MIB
        eventually(lambda: call(daemon, "/v2/models/large/infer", padded)[0] == 200)
        eventually(lambda: any(map(is_closed, uploads)))


def test_an_unread_reply_larger_than_the_budget_stops_nobody(tmp_path):
    body = b'{"inputs":[{"name":"n","datatype":"INT64","shape":[1],"data":[%d]}],"parameters":{"binary_data_output":true}}'
    with (
        serve(tmp_path, max_bytes_in_flight="8MiB", max_connections=64) as daemon,
        contextlib.ExitStack() as held,
    ):
        for _ in range(6):
            deaf = held.enter_context(connect(daemon))
            deaf.sendall(raw_request("large", body % (8 * MIB)))
            assert deaf.recv(12)[9:] in (b"200", b"503")
            assert adds(daemon, MIB // 8)
            assert post(daemon, "large", {"n": np.array([4])})[0] == 200
            assert in_flight(daemon) < 34 * MIB


def test_a_stream_whose_replies_are_not_read_is_read_no_further(tmp_path):
    requests = queue.Queue()
    options = [("grpc.http2.bdp_probe", 0)]
    with (
        serve(tmp_path, max_bytes_in_flight="16MiB") as daemon,
        grpc.insecure_channel(daemon.grpc_address, options) as channel,
    ):
        stream = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(requests.get, None))
        for sent in range(1, 41):
            requests.put(large_message(MIB))
            eventually(
                lambda sent=sent: (
                    status_of(daemon, "large")["requests"]["ok"] == sent or in_flight(daemon) > 4 * MIB
                )
            )
        assert in_flight(daemon) < 8 * MIB
        requests.put(None)
        assert len(next(stream).infer_response.raw_output_contents[0]) == MIB
        assert len(list(stream)) == 39


def test_a_client_that_fills_the_queue_makes_way_for_another(tmp_path):
    forever = service_pb2.ModelInferRequest(
        model_name="spin",
        inputs=[{"name": "n", "datatype": "INT64", "contents": {"int64_contents": [FOREVER]}}],
    )
    with serve(tmp_path, spin={"queue": 4}) as daemon, grpc.insecure_channel(daemon.grpc_address) as channel:
        greedy = [
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer.future(forever) for _ in range(9)
        ]
        eventually(lambda: sum(each.done() for each in greedy) == 1)  # four are inside, and four wait
        modest = send_spin(daemon, 1)
        eventually(lambda: sum(each.done() for each in greedy) == 2)
        for each in greedy:
            each.cancel()
        assert "200" in status_line_of(modest)


def test_idle_connections_make_way(tmp_path):
    with serve(tmp_path, max_connections=8) as daemon, contextlib.ExitStack() as held:
        host, port = daemon.grpc_address.split(":")
        for address in (daemon.address.split(":"), (host, port)):
            for _ in range(40):
                held.enter_context(socket.create_connection(address)).sendall(b"P")
        eventually(lambda: adds(daemon))
        for _ in range(20):
            held.enter_context(connect(daemon))
            assert call(daemon, "/v2/health/live")[0] == 200

        def grpc_is_served():
            with (
                contextlib.suppress(triton.InferenceServerException),
                client_of(daemon, triton, channel_args=OWN_CONNECTION) as client,
            ):
                return amount_added(client) == 1

        eventually(grpc_is_served)


def test_probes_are_answered_while_every_connection_waits_for_its_answer(tmp_path):
    with serve(tmp_path, max_connections=2, control="control") as daemon:
        with send_spin(daemon, FOREVER) as first, send_spin(daemon, FOREVER) as second:
            eventually(lambda: call(daemon, "/v2")[0] == 503)
            assert [
                call(daemon, f"/v2/{probe}")[0]
                for probe in ("health/live", "health/ready", "models/add/ready")
            ] == [200] * 3
            with connect(daemon) as scraper:
                scraper.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert "200" in status_line_of(scraper)
            assert not is_closed(first)
            assert not is_closed(second)
        eventually(lambda: adds(daemon))


def http2_frame(kind, flags, stream, data=b""):
    return len(data).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + data


def open_streams(daemon, count):
    """A connection with streams that have sent nothing, and which reads nothing."""
    fields = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/inference.GRPCInferenceService/ModelStreamInfer",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    header = b"".join(
        b"\0%c%s%c%s" % (len(key), key.encode(), len(value), value.encode()) for key, value in fields.items()
    )
    connection = socket.create_connection(daemon.grpc_address.split(":"))
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + http2_frame(4, 0, 0))
    connection.recv(999)
    connection.sendall(
        http2_frame(4, 1, 0) + b"".join(http2_frame(1, 4, 1 + 2 * i, header) for i in range(count))
    )
    return connection


@pytest.mark.skipif(SANITIZED, reason="sanitizers multiply memory")
def test_idle_streams_make_way_and_a_real_one_stays(tmp_path):
    requests = queue.Queue()
    with serve(tmp_path) as daemon, contextlib.ExitStack() as held:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(
            held.enter_context(grpc.insecure_channel(daemon.grpc_address))
        )
        stream = stub.ModelStreamInfer(iter(requests.get, None))
        before = daemon.memory_bytes()
        for _ in range(80):
            held.enter_context(open_streams(daemon, 500))
            requests.put(large_message(4))
            assert not next(stream).error_message
        with client_of(daemon, triton, channel_args=OWN_CONNECTION) as client:
            assert amount_added(client) == 1
        assert daemon.memory_bytes() - before < 300 * MIB
        requests.put(None)


def test_a_half_sent_message_counts_and_is_cut_off(tmp_path):
    with serve(tmp_path, client_timeout="4s") as daemon, open_streams(daemon, 1) as connection:
        connection.sendall(http2_frame(0, 0, 1, bytes(5)))  # once this is answered, the call awaits a message
        eventually(lambda: b"model" in connection.recv(MIB))
        connection.sendall(
            http2_frame(0, 0, 1, b"\0" + MIB.to_bytes(4)) + http2_frame(0, 0, 1, bytes(16000)) * 4
        )
        eventually(lambda: in_flight(daemon) > 50_000)
        eventually(lambda: b"client_timeout" in connection.recv(MIB))
        eventually(lambda: in_flight(daemon) == 0)


@pytest.mark.parametrize(("datatype", "element"), [("INT64", b"0"), ("BYTES", b'""')])
def test_the_parser_and_its_tensors_count(datatype, element, tmp_path):
    kind = {"INT64": "int64", "BYTES": "string"}[datatype]
    models = {"m": {"source": save(f"g ({kind}[N] x) => (int64 y) {{ y = Size(x) }}", tmp_path / "m.onnx")}}

    def send(count):
        body = b'{"inputs":[{"name":"x","datatype":"%s","shape":[%d],"data":[%s]}]}' % (
            datatype.encode(),
            count,
            b",".join([element] * count),
        )
        return call(daemon, "/v2/models/m/infer", gzip.compress(body, 1), {"Content-Encoding": "gzip"})

    with Daemon(
        "--config", write_config(tmp_path, models, max_body="16MiB", max_bytes_in_flight="64MiB")
    ) as daemon:
        before = daemon.peak_memory_bytes()
        status, reply = send(5_000_000)
        assert (status, "max_bytes_in_flight" in reply["error"]) == (413, True)
        assert SANITIZED or daemon.peak_memory_bytes() - before < 64 * MIB
        assert send(500_000)[1]["outputs"][0]["data"] == [500_000]


def test_an_unread_log_blocks_no_request(tmp_path):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with os.fdopen(writer, "w") as log, serve(tmp_path, log=log) as daemon:
        flusher = threading.Thread(target=os.write, args=(writer, b"x" * 3 * 4096))
        flusher.start()
        os.read(reader, 4096)  # what the start logged would leave room for short lines
        eventually(lambda: not select.select([], [writer], [], 0)[1])
        for _ in range(3):  # each logs an error
            assert call(daemon, "/v2/repository/models/absent/load", b"")[0] == 404
        os.kill(status_of(daemon, "add")["worker_pid"], signal.SIGKILL)
        assert post(daemon, "add", {"x": floats(1, 4)})[0] == 200
        logged = bytearray()
        eventually(lambda: logged.extend(os.read(reader, MIB)) or b"starting another" in logged)
        flusher.join()
    os.close(reader)


def test_too_few_descriptors_are_named_and_some_are_enough(tmp_path):
    model = save_adder(1, tmp_path / "add.onnx")
    for limit in (12, 20, 100):
        error = refusal(
            "serve",
            model,
            "--http=0",
            "--grpc=0",
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
        )
        assert "ulimit -n" in error
    with (
        Daemon(model, "--stages=1", launcher=["prlimit", "--nofile=200:200"]) as daemon,
        contextlib.ExitStack() as held,
    ):
        for _ in range(300):
            held.enter_context(connect(daemon))
        eventually(lambda: adds(daemon))


def test_health_checks_do_not_pass_for_a_stalled_message(tmp_path):
    requests = queue.Queue()
    with (
        serve(tmp_path, client_timeout="200ms") as daemon,
        grpc.insecure_channel(daemon.grpc_address) as channel,
    ):
        grpc.channel_ready_future(channel).result(60)  # the timeout applies to the handshake too
        for _ in range(100):
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
        stream = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(requests.get, None))
        for pause in (1, 0):
            requests.put(large_message(4))
            assert not next(stream).error_message
            time.sleep(pause)
        requests.put(None)


def test_unread_replies_of_reflection_count(tmp_path):
    def questions():
        while not done.is_set():
            asked.append(time.monotonic())
            yield b"\x22\xe0\xd4\x03" + b"x" * 60_000

    done, asked, options = threading.Event(), [], [("grpc.http2.bdp_probe", 0)]
    with (
        serve(tmp_path, max_bytes_in_flight="16MiB") as daemon,
        grpc.insecure_channel(daemon.grpc_address, options) as channel,
    ):
        stream = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")(
            questions()
        )
        # Once flow control holds the client back, what still counts are replies.
        eventually(lambda: asked and time.monotonic() > asked[-1] + 0.5 and in_flight(daemon) > 60_000)
        assert adds(daemon, MIB // 8)
        assert in_flight(daemon) < 16 * MIB
        done.set()
        stream.cancel()
