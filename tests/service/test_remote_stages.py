"""Stages in other daemons, on loopback. tests/hosts has them on hosts of their own."""

import contextlib
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc

from remote_support import REMOTE_TIMEOUT, Clients, is_ready
from service_support import (
    amount_added,
    client_of,
    eventually,
    metrics_of,
    post,
    restarts_of,
    save_adder,
    status_of,
    write_certificate,
    write_config,
)
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES
from sluice_tools.remote import move_stages
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import (
    call,
    example_request,
    floats,
    json_request,
    manifest,
    parse,
    refusal,
    reserved_address,
    run,
    save,
    sluice,
)
from tvm_support import assert_equals_tvm, write_pipeline

CASES = [(request, example_answer(request)) for request in map(example_request, range(8))]


@pytest.fixture
def bundle(tmp_path):
    sluice("export", EXAMPLE, "-o", tmp_path / "example")
    return tmp_path / "example"


@pytest.fixture
def nowhere():
    with reserved_address() as address:
        yield address


def serve_stage(bundle, stage, **options):
    return Daemon(bundle, "--stage", stage, "--device=cpu", **options)


def address_of(daemon):
    return f"grpc://{daemon.grpc_address}"


@contextlib.contextmanager
def every_stage_elsewhere(bundle):
    """Each host has its own stage's files alone, and the front only their signatures."""
    with contextlib.ExitStack() as stack:
        devices = {}
        for stage in manifest(bundle)["stages"]:
            own = bundle.with_name(stage)
            shutil.copytree(bundle / stage, own / stage)
            shutil.copy(bundle / "pipeline.yaml", own)
            devices[stage] = address_of(stack.enter_context(serve_stage(own, stage)))
        for file in [*bundle.glob("*/lib.*"), *bundle.glob("*/params")]:
            file.unlink()
        yield move_stages(bundle, devices).parent


@pytest.mark.threads
def test_a_change_of_device_moves_a_stage(bundle):
    requests = [example_request(seed) for seed in range(200)]
    with every_stage_elsewhere(bundle), Daemon(bundle, REMOTE_TIMEOUT) as daemon:
        for answer, request in zip(infer_all(daemon.address, "example", requests, 16), requests, strict=True):
            assert_same(answer, example_answer(request))
        stages = sluice_json("profile", bundle, "--seconds=0.2", "--ops", REMOTE_TIMEOUT)["stages"]
    assert all(stage["devices"][0].startswith("grpc://") for stage in stages)
    assert all(stage["transfer_ms"]["min"] > 0 and stage["service_ms"]["max"] > 0 for stage in stages)


def test_tvm_stages_move_too(tmp_path):
    sluice("export", FIXTURES / "odd_outputs/model", "--stages=3", "-o", tmp_path / "bundle")
    with every_stage_elsewhere(tmp_path / "bundle") as bundle:
        assert_equals_tvm(bundle, "odd_outputs", tmp_path)


def test_a_remote_bundle_can_be_copied_and_brought_home(bundle, tmp_path):
    move_stages(bundle, {"second": "grpc://127.0.0.1:1"})
    sluice("export", bundle, "-o", tmp_path / "copy")
    assert manifest(tmp_path / "copy") == manifest(bundle)
    assert_same(run(tmp_path / "copy", CASES[0][0], tmp_path, "--device=cpu"), CASES[0][1])
    (bundle / "second/params").write_text("damaged")
    assert "does not match its checksum" in refusal("profile", bundle, "--device=cpu")
    assert "does not match its checksum" in refusal(
        "serve", bundle, "--stage=second", "--http=127.0.0.1:0", "--grpc=off"
    )


@pytest.mark.parsers
def test_every_kind_of_tensor_crosses_to_a_model_that_has_no_files_here(tmp_path):
    request = {
        "text": np.array(["", "a\0b", "ü" * 300]),
        "flag": np.array(True),
        "empty": np.zeros((0, 3), np.int8),
        "half": floats(2, 2).astype(np.float16),
        "large": floats(1500, 1000),
    }
    declared = ["string[N] text", "bool flag", "int8[K,3] empty", "float16[2,2] half", "float[A,B] large"]
    body = " ".join(f"{name}2 = Identity({name})" for name in request)
    model = save(
        f"g ({', '.join(declared)}) => ({', '.join(d + '2' for d in declared)}) {{ {body} }}",
        tmp_path / "Echo.onnx",
    )
    with Daemon(model, "--stages=1") as far:
        stage = {
            "device": f"GRPC://{far.grpc_address}/Echo",
            "inputs": {name: f"input.{name}" for name in request},
        }
        pipeline = write_pipeline(tmp_path, {"far": stage}, **{name: f"far.{name}2" for name in request})
        sluice("export", pipeline, "-o", tmp_path / "bundle")
        answer = run(tmp_path / "bundle", request, tmp_path)
    for name, array in request.items():
        np.testing.assert_array_equal(answer[name], array, strict=name != "text")
    assert "its host must tell its signature" in refusal("check", pipeline)


@pytest.mark.threads
@pytest.mark.parametrize(
    "fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM], ids=lambda fault: fault.name
)
def test_with_a_replica_left_no_request_fails(bundle, fault):
    with serve_stage(bundle, "second") as doomed, serve_stage(bundle, "second") as other:
        move_stages(bundle, {"second": [address_of(doomed), address_of(other)]})
        with Daemon(bundle, REMOTE_TIMEOUT) as daemon, Clients(daemon, "example", CASES) as clients:
            eventually(
                lambda: all(status_of(far, "second")["requests"]["ok"] > 20 for far in (doomed, other))
            )
            doomed.kill() if fault == signal.SIGKILL else doomed.process.send_signal(fault)
            eventually(
                lambda: status_of(daemon, "example")["stages"][1]["lost_devices"] == [address_of(doomed)]
            )
            clients.wait_for("ok", count=100)
            assert is_ready(daemon)
            assert metrics_of(daemon)["sluice_stage_replicas_lost", "example", "second"] == 1
        doomed.process.wait() if fault == signal.SIGTERM else doomed.process.send_signal(signal.SIGCONT)
    assert set(clients.outcomes) == {"ok"}


@pytest.mark.threads
def test_giving_up_on_a_paused_host_does_not_cost_the_front_its_worker(bundle):
    with serve_stage(bundle, "second") as far:
        move_stages(bundle, {"second": address_of(far)})
        with Daemon(bundle, "--remote-timeout=1h") as front:
            far.process.send_signal(signal.SIGSTOP)
            try:
                # The deadlines pass while a probe waits for the host, and the worker could have been replaced.
                statuses = [post(front, "example", CASES[0][0], timeout=1_500_000)[0] for _ in range(3)]
            finally:
                far.process.send_signal(signal.SIGCONT)
            assert statuses == [504] * 3
            assert_same(infer_all(front.address, "example", [CASES[1][0]])[0], CASES[1][1])
            assert restarts_of(front, "example") == 0


@pytest.mark.threads
def test_a_lost_host_fails_requests_shows_in_readiness_and_recovers(bundle, nowhere):
    move_stages(bundle, {"second": f"grpc://{nowhere}"})
    assert f"stage 'second' has no host: grpc://{nowhere}" in refusal("check", bundle)
    with Daemon(bundle, REMOTE_TIMEOUT) as daemon, Clients(daemon, "example", CASES) as clients:
        for _ in range(2):
            clients.wait_for("UNAVAILABLE")
            assert not is_ready(daemon)
            assert "stage 'second' has no host" in status_of(daemon, "example")["reason"]
            with serve_stage(bundle, "second", grpc=nowhere) as far:
                clients.wait_for("ok")
                assert is_ready(daemon)
                far.kill()
    assert set(clients.outcomes) == {"ok", "UNAVAILABLE"}


@pytest.mark.threads
def test_a_rollout_over_three_hosts_fails_no_request(tmp_path):
    def release(amount):
        graph = f"g (float[N,4] x) => (float[N,4] y) <float c = {{{amount}}}> {{ a = Add(x, c) b = Abs(a) y = Mul(b, c) }}"
        for folder in ("far", "m"):
            sluice("export", save(graph, tmp_path / "m.onnx"), "--cut=a", "-o", tmp_path / folder)

    def move():
        return move_stages(tmp_path / "m", {"stage0": address_of(first), "stage1": address_of(second)}).parent

    def answer():
        status, reply = post(front, "m", {"x": np.zeros((1, 4), np.float32)})
        return reply["outputs"][0]["data"][0] if status == 200 else reply

    def ask():
        while not done.is_set():
            answers.append(answer())

    release(2)
    answers, done = [], threading.Event()
    with (
        serve_stage(tmp_path / "far", "stage0") as first,
        serve_stage(tmp_path / "far", "stage1") as second,
        Daemon(move(), REMOTE_TIMEOUT) as front,
        ThreadPoolExecutor() as pool,
    ):
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            eventually(lambda: answers)
            release(3)
            move()
            assert "reload that one first" in refusal("reload", front.address)
            for daemon in (first, second, front):
                sluice("reload", daemon.address)
                goal = len(answers) + 50
                eventually(lambda goal=goal: len(answers) > goal)
        finally:
            done.set()
        assert [client.result() for client in clients] == [None] * 4
        assert [each for each in answers if each not in (4, 9)] == []
        assert (answers[0], answer()) == (4, 9)


def test_a_reload_keeps_a_working_model_until_the_new_hosts_are_up(bundle, nowhere):
    def move(address):
        return move_stages(bundle, {"second": address}, name="front.yaml")

    with serve_stage(bundle, "second") as old, Daemon(move(address_of(old)), "--name=m") as front:
        move(f"grpc://{nowhere}")
        assert "model 'm' would stop answering" in refusal("reload", front.address)
        assert_same(infer_all(front.address, "m", [CASES[0][0]])[0], CASES[0][1])
        with serve_stage(bundle, "second", grpc=nowhere):
            sluice("reload", front.address)
            old.kill()
            assert_same(infer_all(front.address, "m", [CASES[1][0]])[0], CASES[1][1])


@pytest.mark.parametrize("far_source", ["bundle", "edited", "bundle/stage0/lib.onnx", "add.onnx"])
def test_a_far_sluice_proves_its_weights_however_it_serves_them(far_source, tmp_path):
    for folder, amount in (("same", 1), ("other", 2)):
        sluice(
            "export", save_adder(amount, tmp_path / folder / "add.onnx"), "-o", tmp_path / folder / "bundle"
        )
        edited = shutil.copytree(tmp_path / folder / "bundle", tmp_path / folder / "edited") / "pipeline.yaml"
        edited.write_text(edited.read_text().split("checksums:")[0])
    with Daemon(tmp_path / "same" / far_source, "--name=stage0", "--device=cpu") as far:
        for near in ("bundle", "add.onnx"):
            flags = ["--seconds=0.01", f"--device={address_of(far)}"]
            sluice("profile", tmp_path / "same" / near, *flags)
            assert "give both hosts the same bundle" in refusal("profile", tmp_path / "other" / near, *flags)


def test_a_far_sluice_that_cannot_prove_them_is_refused(tmp_path):
    model = save_adder(1, tmp_path / "add.onnx")
    sluice("export", model, "--cut=a", "-o", tmp_path / "stage0")
    with Daemon(tmp_path / "stage0") as far:
        assert "does not say which files" in refusal("profile", model, f"--device={address_of(far)}")


@pytest.mark.parametrize(
    ("far_model", "error"),
    [
        ("g (float[N,4] z) => (float[N,4] y) { y = Neg(z) }", "its model has no input 'x'"),
        (
            "g (float[N,5] x) => (float[N,5] y) { y = Neg(x) }",
            "its input 'x' is FP32 [?, 5], where the stage has FP32 [N, 4]",
        ),
        ("g (float[N,4] x) => (int32[N,4] y) { y = Cast<to=6>(x) }", "its output 'y' is INT32"),
        ("g (float[N,4] x, float[N,4] z) => (float[N,4] y) { y = Add(x, z) }", "needs the input 'z'"),
    ],
)
def test_signatures_are_checked_at_connect(far_model, error, tmp_path):
    near = save_adder(1, tmp_path / "near.onnx")
    with Daemon(save(far_model, tmp_path / "far.onnx"), "--stages=1") as far:
        assert error in refusal(
            "serve", near, f"--device={address_of(far)}/far", "--http=127.0.0.1:0", "--grpc=off"
        )
        assert "unknown model 'fra'" in refusal("profile", near, f"--device={address_of(far)}/fra")


@pytest.mark.threads
def test_tls_and_tokens(tmp_path, monkeypatch):
    certificate = write_certificate(tmp_path)
    (tmp_path / "token").write_text("\ufeff# for the stage\r\nsecret\r\n")
    sluice("export", save_adder(3, tmp_path / "add.onnx"), "-o", tmp_path / "add")
    far_models = {"stage0": {"source": "add", "stage": "stage0", "devices": "cpu"}}
    config = write_config(
        tmp_path, far_models, tokens="token", tls={"certificate": "tls.crt", "key": "tls.key"}
    )
    with Daemon("--config", config) as far:
        move_stages(tmp_path / "add", {"stage0": f"grpcs://{far.grpc_address}"})
        assert "has no host" in refusal("check", tmp_path / "add", "--remote-token-file", tmp_path / "token")
        assert "token" in refusal("check", tmp_path / "add", "--remote-ca-file", certificate)
        near = {
            "add": {
                "source": "add",
                "remote": {"token": "token", "ca": "tls.crt", "timeout": "20s", "in_flight": 2},
            }
        }
        with Daemon("--config", write_config(tmp_path, near)) as daemon:
            assert amount_added(client_of(daemon, tritonclient.grpc)) == 3
        monkeypatch.setenv("SLUICE_REMOTE_TOKEN", "secret")
        sluice("check", tmp_path / "add", "--remote-ca-file", certificate, REMOTE_TIMEOUT)
    assert "has no certificate" in refusal("check", tmp_path / "add", "--remote-ca-file", tmp_path / "token")


def test_a_slow_link_moves_the_cut_to_where_little_crosses(tmp_path):
    widths = [8, 512, 4, *[512] * 12, 8]
    body = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(len(widths) - 1))
    weights = {f"w{i}": floats(*widths[i : i + 2], seed=i) / widths[i] ** 0.5 for i in range(len(widths) - 1)}
    model = save(
        parse(f"g (float[32,8] t0) => (float[32,8] t15) {{ {body} }}", weights=weights), tmp_path / "m.onnx"
    )
    hosts = ["grpc://127.0.0.1:1", "grpc://127.0.0.1:2"]

    def plan(*flags):
        return sluice_json(
            "partition",
            model,
            "--stages=2",
            *(f"--device={host}" for host in hosts),
            "--offline",
            *flags,
            "-o",
            tmp_path / "b",
        )

    fast, slow = plan("--bandwidth=1000Gbit/s", "--delay=0"), plan("--bandwidth=1MB/s", "--delay=20ms")
    assert [stage["devices"] for stage in slow["stages"]] == [[host] for host in hosts]
    assert [
        fast["stages"][0]["outputs"][0]["shape"][1],
        slow["stages"][0]["outputs"][0]["shape"][1] <= 8,
    ] == [512, True]
    assert slow["forecast"]["latency_ms"] > 80
    assert_same(
        run(tmp_path / "b", {"t0": floats(32, 8)}, tmp_path, "--device=cpu"),
        Reference(model)({"t0": floats(32, 8)}),
    )
    assert "write a bundle" in refusal(
        "serve", model, "--stages=2", *(f"--device={host}" for host in hosts), code=2
    )


@pytest.mark.parsers
@pytest.mark.parametrize(
    "device",
    [
        "grpc://",
        "grpc://host",
        "grpc:host:1",
        "grpc://host:0",
        "grpc://host:70000",
        "grpc://a b:1",
        "grpc://[::1:1",
        "grpc://h:1/a/b",
        "grpcs",
    ],
)
def test_a_bad_address(device):
    assert "is not an address; write grpc://HOST:PORT" in refusal(
        "inspect", EXAMPLE, "--device", device, code=2
    )


def test_a_sequence_never_crosses_between_hosts(tmp_path):
    body = "a = Tanh(x) s = SequenceConstruct(a) y = ConcatFromSequence<axis=0>(s)"
    model = save(f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}", tmp_path / "m.onnx")
    hosts = ["--device=cpu", "--device=grpc://127.0.0.1:1"]
    plan = sluice_json("partition", model, "--stages=2", *hosts, "-o", tmp_path / "b")
    assert [output["name"] for output in plan["stages"][0]["outputs"]] == ["a"]
    for flags in (hosts, ["--format=kubernetes"]):
        assert "'s' is not a plain tensor" in refusal(
            "export", model, "--cut=s", *flags, "-o", tmp_path / "c"
        )


def test_a_model_that_misstates_its_output_runs_as_it_does_here(tmp_path):
    model = save("g (float[N,4] x) => (float[1,4] y) { y = Neg(x) }", tmp_path / "m.onnx")
    with Daemon(model, "--stages=1") as far:
        answer = run(model, {"x": floats(3, 4)}, tmp_path, f"--device={address_of(far)}/m")
    assert_same(answer, {"y": -floats(3, 4)})


def test_a_tensor_over_the_hosts_limit_is_no_overload(tmp_path):
    model = save_adder(1, tmp_path / "add.onnx")
    with (
        Daemon("--config", write_config(tmp_path, {"add": {"source": "add.onnx"}}, max_body="4KiB")) as far,
        Daemon(model, f"--device={address_of(far)}/add") as daemon,
    ):
        status, reply = call(daemon, "/v2/models/add/infer", json_request({"x": floats(1000, 4)}))
    assert status == 413
    assert "raise that host's max_body" in reply["error"]


def test_an_unknown_stage(bundle):
    assert "there is no stage 'secnd'; did you mean 'second'?" in refusal(
        "serve", bundle, "--stage=secnd", "--http=127.0.0.1:0", "--grpc=off"
    )
    assert "is a single model" in refusal(
        "serve", bundle / "first/lib.onnx", "--stage=first", "--http=127.0.0.1:0", "--grpc=off", code=2
    )
