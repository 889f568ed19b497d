"""The daemon's life: its file, its threads, overload and stopping."""

import http.client
import json
import os
import signal

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from service_support import eventually
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon, read_while_alive, sluice_json
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import (
    CONFIGS,
    CPUS,
    call,
    connect,
    example_request,
    floats,
    json_request,
    needs_two_cpus,
    parse,
    refusal,
    result_of,
    save,
    sluice,
)

DAEMON_FILE = f"""\
server:
  http: 127.0.0.1:8000
models:
  example:
    source: {EXAMPLE}
    queue: 64
"""


@pytest.fixture
def slow_model(tmp_path):
    """Tens of milliseconds for a small request, so that requests pile up."""
    proto = parse(
        """g (float[1,512] x) => (float[512] y) <int64[1] rows = {0}> {
            a = Add(x, w)  b = MatMul(a, w)  c = Tanh(b)  d = MatMul(c, w)  e = Tanh(d)
            f = MatMul(e, w)  g = Tanh(f)  h = MatMul(g, w)  y = ReduceMean<keepdims=0>(h, rows) }""",
        weights={"w": floats(512, 512) / 23},
    )
    return save(proto, tmp_path / "slow.onnx")


def send_without_waiting(daemon, count):
    connections = [http.client.HTTPConnection(daemon.address, timeout=120) for _ in range(count)]
    bodies = [json.dumps(json_request({"x": floats(1, 512, seed=i)})) for i in range(count)]
    for connection, body in zip(connections, bodies, strict=True):
        connection.request("POST", "/v2/models/slow/infer", body)
    return connections


def collect_statuses(connections, model):
    reference, statuses = Reference(model), []
    for i, connection in enumerate(connections):
        response = connection.getresponse()
        reply = json.loads(response.read())
        connection.close()
        statuses.append(response.status)
        if response.status == 200:
            assert_same(result_of(reply), reference({"x": floats(1, 512, seed=i)}))
    return statuses


@pytest.mark.threads
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_finishes_the_requests_in_flight(slow_model, stop):
    with Daemon(slow_model, "--cut=e") as daemon, connect(daemon) as idle:
        connections = send_without_waiting(daemon, 40)
        daemon.process.send_signal(stop)
        assert collect_statuses(connections, slow_model) == [200] * 40
        assert idle.recv(1) == b""
        assert daemon.process.wait(60) == 0


@pytest.mark.threads
def test_a_request_that_is_still_arriving_is_answered():
    body = json.dumps(json_request(example_request())).encode()
    with Daemon(EXAMPLE) as daemon, connect(daemon) as idle, connect(daemon) as raw:
        raw.sendall(
            b"POST /v2/models/three-stage/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
            % len(body)
            + body[:9]
        )
        daemon.process.terminate()
        assert idle.recv(1) == b""  # so the daemon is stopping
        with pytest.raises(ConnectionRefusedError):
            connect(daemon)
        raw.sendall(body[9:])
        header, reply = raw.makefile("rb").read().split(b"\r\n\r\n")
        raw.close()
        assert b"Connection: close" in header
        assert_same(result_of(json.loads(reply)), example_answer(example_request()))
        assert daemon.process.wait(60) == 0


@pytest.mark.threads
def test_requests_sent_back_to_back_are_all_answered(slow_model):
    body = json.dumps(json_request({"x": floats(1, 512)})).encode()
    with Daemon(slow_model, "--stages=1") as daemon, connect(daemon) as raw:
        request = b"POST /v2/models/slow/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (
            len(body) + 8000
        )
        raw.sendall((request + body + b" " * 8000) * 3)  # each is too long for the daemon to read ahead
        daemon.process.terminate()
        assert raw.makefile("rb").read().count(b"HTTP/1.1 200") == 3
        raw.close()
        assert daemon.process.wait(60) == 0


@pytest.mark.parsers
@pytest.mark.parametrize("device", [f"cpu:{CPUS[0]}", "cpu"], ids=["one thread", "all threads"])
@pytest.mark.parametrize(
    ("op", "dtype"), [("Div", "int64"), ("Div", "int32"), ("Mod", "int16"), ("Mod", "uint8")]
)
def test_a_division_by_zero_fails_that_request_alone(op, dtype, device, tmp_path):
    model = save(
        f"g ({dtype}[N] a, {dtype}[N] b) => ({dtype}[N] y) {{ y = {op}(a, b) }}", tmp_path / "m.onnx"
    )
    good = {"a": np.full(200_000, 100, dtype), "b": np.full(200_000, 7, dtype)}
    with Daemon(model, "--stages=1", "--device", device) as daemon:
        for position in (0, 199_999):
            bad = {"a": good["a"], "b": good["b"].copy()}
            bad["b"][position] = 0
            with pytest.raises(InferenceServerException, match=r"400.*'stage0' failed: an integer division"):
                infer_all(daemon.address, "m", [bad])
            assert_same(infer_all(daemon.address, "m", [good])[0], Reference(model)(good))


@pytest.mark.threads
def test_overload_is_refused_and_the_rest_is_served(slow_model):
    with Daemon(slow_model, "--stages=1", f"--device=cpu:{CPUS[0]}", "--queue=2") as daemon:
        daemon.process.send_signal(signal.SIGSTOP)  # so that all arrive at once
        connections = send_without_waiting(daemon, 100)
        daemon.process.send_signal(signal.SIGCONT)
        assert set(collect_statuses(connections, slow_model)) == {200, 503}
        assert collect_statuses(send_without_waiting(daemon, 2), slow_model) == [200, 200]


def masks_of(daemon, name):
    named = [thread for thread in daemon.threads() if read_while_alive(thread / "comm").strip() == name]
    return [os.sched_getaffinity(int(thread.name)) for thread in named]


@needs_two_cpus
def test_threads_are_pinned_and_sleep_when_idle(slow_model):
    a, b = CPUS[:2]
    devices = [f"--device=cpu:{b}", f"--device=cpu:{a},{b}"]
    with Daemon(slow_model, "--cut=e", "--engine=onnxruntime", *devices) as daemon:
        assert [masks_of(daemon, name) for name in ("stage0", "stage1", "intra-op")] == [[{b}], [{a}], [{b}]]
        assert collect_statuses(send_without_waiting(daemon, 4), slow_model) == [200] * 4
        eventually(lambda: all((each / "stat").read_text().split()[2] == "S" for each in daemon.threads()))


def test_a_model_that_needs_real_data_is_served_whole(tmp_path):
    model = save(
        "g (float[N] x) => (float[7,3] y) <int64[2] s = {7, 3}> { y = Reshape(x, s) }", tmp_path / "m.onnx"
    )
    with Daemon(model) as daemon:
        assert_same(infer_all(daemon.address, "m", [{"x": floats(21)}])[0], {"y": floats(21).reshape(7, 3)})


def test_outputs_that_are_no_tensors_are_left_out(tmp_path):
    model = "g (float[2] x) => (seq(float[2]) items, float[2] y) { items = SequenceConstruct(x) y = Neg(x) }"
    with Daemon(save(model, tmp_path / "m.onnx"), "--stages=1") as daemon:
        assert [output["name"] for output in call(daemon, "/v2/models/m")[1]["outputs"]] == ["y"]
        assert_same(infer_all(daemon.address, "m", [{"x": floats(2)}])[0], {"y": np.negative(floats(2))})


def test_the_example_daemon_file():
    assert sluice_json("check", CONFIGS / "sluice.yaml")["kind"] == "daemon"
    with Daemon("--config", CONFIGS / "sluice.yaml") as daemon:
        assert_same(
            infer_all(daemon.address, "example", [example_request()])[0], example_answer(example_request())
        )
        assert "Address already in use" in refusal("serve", EXAMPLE, "--http", daemon.address)


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("queue", "qeue", ":6: model 'example': unknown key 'qeue'; did you mean 'queue'?"),
        ("64", "-1", ":6: model 'example': 'queue' must be a whole number"),
        ("queue: 64", "stages: 2", ":4: model 'example': "),
        ("queue: 64", "devices: [cpu:8000]", ":6: model 'example': device cpu:8000 is not available"),
        ("queue: 64", "devices: [cuda:99]", ":4: model 'example': device cuda:99 is not available"),
        ("queue: 64", "devices: [cuda]", ":6: model 'example': 'cuda' is not a device; name one GPU"),
        ("queue: 64", "link: nvlink", ":6: model 'example': 'nvlink' is not a kind of link"),
        ("pipeline.yaml", "absent.onnx", ":4: model 'example': cannot read"),
        ("example:", "my model:", ":4: model 'my model': 'my model' cannot name a model"),
        (":8000", ":80000", ":2: '127.0.0.1:80000' is not an address"),
        ("http: 127.0.0.1:8000", "max_body: lots", ":2: 'lots' is not a size"),
        ("models", "modles", ":3: unknown key 'modles'; did you mean 'models'?"),
    ],
)
def test_mistakes_in_a_daemon_file(old, new, message, tmp_path):
    (tmp_path / "daemon.yaml").write_text(DAEMON_FILE.replace(old, new))
    assert f"daemon.yaml{message}" in refusal("check", tmp_path / "daemon.yaml")


def test_keys_without_effect_say_so(tmp_path):
    (tmp_path / "daemon.yaml").write_text(DAEMON_FILE + "    max_batch: 8\n")
    assert (
        "daemon.yaml:7: model 'example': 'max_batch' has no effect"
        in sluice("check", tmp_path / "daemon.yaml").stderr
    )
