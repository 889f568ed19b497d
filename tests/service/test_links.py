"""Hosts that send their tensors straight to each other."""

import itertools
import signal
import struct
import threading

import grpc
import numpy as np
import pytest

from remote_support import Clients, Hosts
from sequence_support import (
    LSTM_STATE,
    assert_each_equals_its_loop,
    lstm_loop,
    random_sequences,
    save_lstm,
    stream,
)
from service_support import SPINNING, eventually, post, save_adder, status_of, write_certificate
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon
from sluice_tools.remote import move_stages
from support import floats, parse, save, sluice

WIDTH = 16384
WIDE = 4 * WIDTH  # the bytes of each tensor between stages


@pytest.fixture
def wide(tmp_path):
    """Three stages with small ends. `a` skips the middle one, and the last reads the request too."""
    text = """g (float[N,4] x) => (float[N,4] y) {
        m = MatMul(x, up)  a = Tanh(m)  s = Sin(a)  b = Mul(s, a)  c = Add(a, b)  d = MatMul(c, down)  y = Add(d, x) }"""
    weights = {"up": floats(4, WIDTH), "down": floats(WIDTH, 4, seed=1) / 128}
    model = save(parse(text, weights=weights), tmp_path / "m.onnx")
    sluice("export", model, "--cut=a", "--cut=b", "-o", tmp_path / "bundle")
    reference = Reference(model)
    return tmp_path / "bundle", [
        (x, reference(x)) for x in ({"x": floats(1, 4, seed=seed)} for seed in range(40))
    ]


def traffic_for_each(hosts, front, cases):
    def work():
        answers = infer_all(front.address, "m", [request for request, _ in cases], 8)
        for answer, (_, expected) in zip(answers, cases, strict=True):
            assert_same(answer, expected)

    return [total / len(cases) for total in hosts.traffic_of(work)]


def goes_direct(hosts, front, cases):
    through_front, between_hosts = traffic_for_each(hosts, front, cases)
    return through_front < WIDE / 20 and 3 * WIDE < between_hosts < 3.1 * WIDE


@pytest.mark.threads
def test_the_front_carries_only_the_request_and_the_answer(wide):
    bundle, cases = wide
    with Hosts(bundle) as hosts:
        front = hosts.start_all()
        eventually(lambda: goes_direct(hosts, front, cases))
        assert goes_direct(hosts, front, cases)
        eventually(lambda: all(stage["runs"] >= 2 * len(cases) for stage in status_of(front, "m")["stages"]))

        with Clients(front, "m", cases) as clients:
            for _ in range(5):
                clients.wait_for("ok", count=30)
                for relay in hosts.from_hosts.values():
                    relay.cut()
        assert set(clients.outcomes) == {"ok"}
        eventually(lambda: goes_direct(hosts, front, cases))


def test_a_host_sends_only_to_addresses_that_its_own_files_name(wide, tmp_path):
    bundle, cases = wide
    with (tmp_path / "log").open("w") as log, Hosts(bundle, log=log) as hosts:
        others = {"stage1": "cpu", "stage2": f"grpc://{hosts.from_hosts['stage0', 0].address}"}
        move_stages(bundle, others, hosts.hosts_file.name)
        front = hosts.start_all()
        through_front, between_hosts = traffic_for_each(hosts, front, cases)
        assert 5 * WIDE < through_front < 6.2 * WIDE
        assert between_hosts < 100
        eventually(
            lambda: (
                not goes_direct(hosts, front, cases)
                and "do not name the next" in (tmp_path / "log").read_text()
            )
        )


@pytest.mark.parametrize("has_token", [True, False])
def test_links_between_hosts_have_tls_and_need_the_token(wide, has_token, tmp_path):
    bundle, cases = wide
    certificate = write_certificate(tmp_path)
    (tmp_path / "token").write_text("secret")
    calls = [f"--remote-ca-file={certificate}", f"--remote-token-file={tmp_path / 'token'}"]
    flags = [
        f"--tokens={tmp_path / 'token'}",
        f"--tls-certificate={certificate}",
        f"--tls-key={tmp_path / 'tls.key'}",
    ]
    with (
        (tmp_path / "log").open("w") as log,
        Hosts(bundle, {}, flags + calls[: 1 + has_token], "grpcs", log) as hosts,
    ):
        front = hosts.start_all(*calls)
        if has_token:
            eventually(lambda: goes_direct(hosts, front, cases))
        else:
            eventually(
                lambda: (
                    not goes_direct(hosts, front, cases)
                    and "through the front" in (tmp_path / "log").read_text()
                )
            )
            assert "token" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        ("stage0", signal.SIGKILL),
        pytest.param("stage1", signal.SIGKILL, marks=pytest.mark.threads),
        ("stage1", signal.SIGSTOP),
        ("stage2", signal.SIGTERM),
    ],
    ids=str,
)
def test_with_a_replica_left_no_request_fails(wide, stage, fault):
    bundle, cases = wide
    with Hosts(bundle, {stage: 2}) as hosts:
        front, doomed = hosts.start_all(), hosts.daemons[stage, 0]
        with Clients(front, "m", cases) as clients:
            eventually(
                lambda: all(status_of(hosts.daemons[stage, i], stage)["requests"]["ok"] > 60 for i in (0, 1))
            )
            doomed.kill() if fault == signal.SIGKILL else doomed.process.send_signal(fault)
            eventually(lambda: any(each["lost_devices"] for each in status_of(front, "m")["stages"]))
            clients.wait_for("ok", count=50)
        doomed.process.wait() if fault == signal.SIGTERM else doomed.process.send_signal(signal.SIGCONT)
        assert set(clients.outcomes) == {"ok"}
        eventually(lambda: goes_direct(hosts, front, cases))


def test_a_deadline_or_an_error_reaches_every_host(tmp_path):
    spin = SPINNING.replace("(int64 n)", "(int64 i)").replace(
        "int64 zero = {0}> {",
        "int64 zero = {0}, int64[2] counts = {1, 1000000000000000}> { n = Gather(counts, i)",
    )
    sluice(
        "export",
        save(spin, tmp_path / "m.onnx"),
        "--cut=n",
        "--cut=whole",
        f"--input=i={save_zero(tmp_path)}",
        "-o",
        tmp_path / "b",
    )
    with Hosts(tmp_path / "b") as hosts:
        front = hosts.start_all()
        assert post(front, "m", {"i": np.array(1)}, timeout=300_000)[0] == 504
        status, reply = post(front, "m", {"i": np.array(2)})
        assert (status, reply["error"].startswith("stage 'stage0' failed")) == (400, True)
        assert post(front, "m", {"i": np.array(0)})[1]["outputs"][0]["data"] == [1]
        eventually(lambda: all(status_of(host)["bytes_in_flight"] == 0 for host in hosts.daemons.values()))


def save_zero(folder):
    np.save(folder / "zero.npy", np.array(0))
    return folder / "zero.npy"


@pytest.mark.threads
def test_sequences_keep_their_hosts(tmp_path):
    model, sequences = (
        save_lstm(tmp_path / "m.onnx"),
        random_sequences(lambda number, _: (1 + number % 3, 1, 8)),
    )
    flags = [f"--state={name}={output}" for name, output in LSTM_STATE.items()]
    sluice("export", model, *flags, "--cut=a", "--cut=middle", "-o", tmp_path / "bundle")
    with Hosts(tmp_path / "bundle", {"stage2": 2}) as hosts:
        front = hosts.start_all()
        _, between_hosts = hosts.traffic_of(
            lambda: assert_each_equals_its_loop(stream(front, "m", sequences), sequences, lstm_loop(model))
        )
        assert between_hosts > 2 * 16 * 4 * sum(map(len, sequences))
        eventually(
            lambda: not any(status_of(host, stage)["sequences"] for (stage, _), host in hosts.daemons.items())
        )


def test_a_mask_crosses_as_its_runs(tmp_path):
    model = save("g (int64[N] mask) => (float[N] y) { a = Cast<to=1>(mask) y = Neg(a) }", tmp_path / "m.onnx")
    sluice("export", model, "--cut=a", "-o", tmp_path / "bundle")
    random = np.random.default_rng(0)
    masks = [
        np.repeat(random.integers(-2, 3, runs), random.integers(1, 2000, runs)) for runs in (1, 2, 7, 30)
    ]
    cases = [({"mask": mask}, {"y": -mask.astype(np.float32)}) for mask in masks]
    with Hosts(tmp_path / "bundle") as hosts:
        front = hosts.start_all()
        assert sum(traffic_for_each(hosts, front, cases * 10)) < 2000
        traffic_for_each(
            hosts,
            front,
            [({"mask": np.arange(n) // 3}, {"y": -np.float32(np.arange(n) // 3)}) for n in (1, 17, 999)],
        )


@pytest.mark.parsers
def test_a_damaged_frame_ends_its_link_alone(tmp_path):
    def field(number, payload):
        return bytes([number << 3 | 2, len(payload)]) + payload

    tensor = field(1, b"x") + field(2, b"FP32") + field(3, bytes([1, 4])) + bytes([4 << 3, 16])
    header = b"\x08\x01" + field(2, tensor) + field(4, field(1, b"add") + field(5, b"y"))
    frame = struct.pack("<I", len(header)) + header + np.float32([1, 2, 3, 4]).tobytes()
    random = np.random.default_rng(0)
    with (
        Daemon(save_adder(1, tmp_path / "add.onnx"), "--stages=1") as daemon,
        grpc.insecure_channel(daemon.grpc_address) as channel,
    ):

        def reply_to(data):
            done = threading.Event()
            call = channel.stream_stream("/sluice.Host/Link")(
                itertools.chain([data], iter(done.wait, True)), timeout=0.2 if data != frame else 60
            )
            try:
                next(call)
                return next(call)
            except grpc.RpcError as error:
                return error.code()
            finally:
                done.set()
                call.cancel()

        for _ in range(150):
            damaged = bytearray(frame)
            damaged[random.integers(len(header) + 4)] = random.integers(256)
            reply_to(bytes(damaged))
        assert reply_to(frame[:-1]) in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.DEADLINE_EXCEEDED)
        assert reply_to(frame).endswith(np.float32([2, 3, 4, 5]).tobytes())
