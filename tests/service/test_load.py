"""Limits, deadlines, and clients that leave."""

import os
import queue
import signal
import socket
import struct
import time

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from service_support import (
    FOREVER,
    SPINNING,
    amount_added,
    client_of,
    eventually,
    infer,
    save_adder,
    send_spin,
    spin_request,
    status_line_of,
    status_of,
    write_config,
)
from sluice_tools.program import Daemon
from support import CPUS, connect, raw_request, save

pytestmark = pytest.mark.threads

CREDITS = 4  # of one stage on one core


def config_of(folder, server=None, **spin):
    large = "g (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }"
    models = {
        "spin": {"source": save(SPINNING, folder / "spin.onnx"), "devices": [f"cpu:{CPUS[0]}"], **spin},
        "add": {"source": save_adder(1, folder / "add.onnx"), "devices": [f"cpu:{CPUS[-1]}"]},
        "large": {"source": save(large, folder / "large.onnx"), "devices": [f"cpu:{CPUS[-1]}"]},
    }
    return write_config(folder, models, **(server or {}))


def spin_message(count):
    tensor = {"name": "n", "datatype": "INT64", "contents": {"int64_contents": [count]}}
    return service_pb2.ModelInferRequest(model_name="spin", inputs=[tensor])


def outcomes(daemon):
    return {outcome: count for outcome, count in status_of(daemon, "spin")["requests"].items() if count}


def test_requests_behind_an_endless_run(tmp_path):
    """Nothing moves, so each request's fate is its own."""
    config = config_of(tmp_path, {"drain_timeout": "0"}, queue=2)
    with Daemon("--config", config) as daemon:
        inside = [send_spin(daemon, FOREVER) for _ in range(CREDITS)]
        eventually(lambda: status_of(daemon, "spin")["stages"][0]["queue_depth"] == CREDITS - 1)
        assert "504" in status_line_of(send_spin(daemon, 1, timeout=20_000))
        with send_spin(daemon, 1):
            eventually(lambda: status_of(daemon, "spin")["queue_depth"] == 1)
        eventually(lambda: outcomes(daemon) == {"expired": 1, "cancelled": 1})

        with grpc.insecure_channel(daemon.grpc_address) as channel, client_of(daemon, triton) as client:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
                infer(client, "spin", {"n": np.array(1)}, timeout=20_000)
            other = grpc.insecure_channel(daemon.grpc_address, [("grpc.use_local_subchannel_pool", 1)])
            calls = [
                service_pb2_grpc.GRPCInferenceServiceStub(each).ModelInfer.future(spin_message(1))
                for each in (channel, other)
            ]
            eventually(lambda: status_of(daemon, "spin")["queue_depth"] == 2)
            assert "503" in status_line_of(send_spin(daemon, 1))
            assert stub.ModelInfer.future(spin_message(1)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            calls[0].cancel()
            eventually(lambda: outcomes(daemon) == {"expired": 2, "cancelled": 2, "refused": 2})

            assert amount_added(client) == 1
            client.load_model("spin")  # which leaves the old one to its requests
            assert "200" in status_line_of(send_spin(daemon, 1))

            daemon.process.terminate()
            assert calls[1].code() == grpc.StatusCode.UNAVAILABLE
            daemon.process.wait(60)
    assert [status_line_of(connection).split()[1] for connection in inside] == ["503"] * CREDITS


def test_a_model_gives_requests_its_own_deadline(tmp_path):
    with Daemon("--config", config_of(tmp_path, timeout="1us")) as daemon:
        for timeout in (2**63, "soon"):
            assert "504" in status_line_of(send_spin(daemon, 1000, timeout=timeout))


def test_a_client_that_only_closes_its_sending_side_is_answered(tmp_path):
    with Daemon("--config", config_of(tmp_path)) as daemon, connect(daemon) as connection:
        connection.sendall(spin_request(20_000) * 2)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as reader:
            replies = reader.read().split(b"HTTP/1.1 200 OK")
    assert replies[0] == b""
    assert [reply.endswith(b'"data":[20000]}]}') for reply in replies[1:]] == [True, True]


def large_request(count):
    body = (
        b'{"inputs":[{"name":"n","datatype":"INT64","shape":[1],"data":[%d]}],"parameters":{"binary_data_output":true}}'
        % count
    )
    return raw_request("large", body)


def test_clients_that_hang_up_at_every_moment(tmp_path):
    random = np.random.default_rng(0)
    with Daemon("--config", config_of(tmp_path)) as daemon:
        for number in range(60):
            request = large_request(2**21) if number % 3 == 0 else spin_request(3000)
            with connect(daemon) as connection:
                if number % 2:  # a reset, as from a crash
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.sendall(request[: random.integers(len(request))] if number % 5 == 0 else request)
                if number % 3 == 0 and number % 5:
                    connection.recv(100)
                time.sleep(random.random() / 500)

        for number in range(10):
            with grpc.insecure_channel(
                daemon.grpc_address, [("grpc.use_local_subchannel_pool", 1)]
            ) as channel:
                stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
                stub.ServerLive(service_pb2.ServerLiveRequest())
                hurried = [stub.ModelInfer.future(spin_message(3000), timeout=0.001) for _ in range(10)]
                assert {call.code().name for call in hurried} <= {"DEADLINE_EXCEEDED", "OK"}
                left = [
                    stub.ModelInfer.future(spin_message(3000)),
                    stub.ModelStreamInfer(iter([spin_message(3000)] * 8)),
                ]
                time.sleep(random.random() / 100)
                left[number % 2].cancel()

        eventually(lambda: status_of(daemon)["bytes_in_flight"] == 0)
        assert "200" in status_line_of(send_spin(daemon, 1))
        assert {"cancelled", "ok"} <= outcomes(daemon).keys() <= {"cancelled", "ok", "expired"}


def test_messages_that_swell_and_long_ids_are_refused(tmp_path):
    with (
        Daemon("--config", config_of(tmp_path, {"max_bytes_in_flight": "1MB"})) as daemon,
        client_of(daemon, triton) as client,
    ):
        with grpc.insecure_channel(
            daemon.grpc_address
        ) as channel:  # 100 kB of empty inputs would take megabytes
            swelling = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer").future(
                b"\x2a\0" * 50_000
            )
            assert swelling.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        with pytest.raises(InferenceServerException, match="id is over the limit"):
            amount_added(client, request_id="x" * 1025)
        eventually(lambda: status_of(daemon)["bytes_in_flight"] == 0)
        assert amount_added(client) == 1


def test_a_client_that_reads_only_after_a_long_upload_still_gets_its_refusal(tmp_path):
    with Daemon("--config", config_of(tmp_path, {"max_body": "1MiB"})) as daemon, connect(daemon) as client:
        request = raw_request("add", b" " * 2**21)
        for start in range(0, len(request), 2**14):
            client.sendall(request[start : start + 2**14])
            time.sleep(0.03)
        assert "413" in status_line_of(client)


def test_slow_clients_are_cut_off(tmp_path):
    ended = queue.Queue()
    with (
        Daemon("--config", config_of(tmp_path, {"client_timeout": "500ms"})) as daemon,
        grpc.insecure_channel(daemon.grpc_address) as channel,
    ):
        grpc.channel_ready_future(channel).result(60)  # the timeout applies to the handshake too
        silent = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer").future(
            iter(ended.get, None)
        )
        with connect(daemon) as idle, connect(daemon) as deaf, connect(daemon) as trickling:
            deaf.sendall(large_request(2**23))
            assert deaf.recv(1) == b"H"
            with pytest.raises(ConnectionError):  # noqa: PT012
                trickling.sendall(b"GET /v2 HTTP/1.1\r\nHost: localhost\r\nX: ")
                for _ in range(1200):
                    trickling.sendall(b"x")
                    time.sleep(0.05)
            eventually(lambda: status_of(daemon)["bytes_in_flight"] == 0)
            assert silent.code() == grpc.StatusCode.CANCELLED
            idle.sendall(spin_request(1))
            assert "200" in status_line_of(idle)
        ended.put(None)


def test_stopping_answers_grpc_calls_and_ends_streams(tmp_path):
    def requests():
        yield spin_message(20_000)
        daemon.process.wait(60)

    with (
        Daemon("--config", config_of(tmp_path)) as daemon,
        grpc.insecure_channel(daemon.grpc_address) as channel,
    ):
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        stream = stub.ModelStreamInfer(requests())
        assert not next(stream).error_message
        worker = status_of(daemon, "spin")["worker_pid"]
        os.kill(worker, signal.SIGSTOP)  # so that all are in flight
        calls = [stub.ModelInfer.future(spin_message(20_000 + i)) for i in range(10)]
        eventually(lambda: status_of(daemon, "spin")["queue_depth"] == len(calls) - CREDITS)
        daemon.process.terminate()
        os.kill(worker, signal.SIGCONT)
        assert [struct.unpack("q", c.result().raw_output_contents[0])[0] for c in calls] == list(
            range(20_000, 20_010)
        )
        assert stream.code() == grpc.StatusCode.UNAVAILABLE
        assert daemon.process.wait(60) == 0
