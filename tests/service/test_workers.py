"""Whatever a request or a file does to a worker, it costs that request or that load alone."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

from service_support import (
    FOREVER,
    SPINNING,
    amount_added,
    both_protocols,
    client_of,
    eventually,
    infer,
    metrics_of,
    post,
    restarts_of,
    save_adder,
    send_spin,
    status_line_of,
    status_of,
    write_config,
)
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import Daemon, read_while_alive, sluice_json
from sluice_tools.real_tvm import FIXTURES, read_folder
from sluice_tools.three_stage import EXAMPLE
from support import SANITIZED, call, example_request, floats, parse, refusal, result_of, save, sluice

pytestmark = [pytest.mark.threads, pytest.mark.usefixtures("real_crashes")]

BOXES = {"source": FIXTURES / "boxes/model"}
HUGE_BOX = {"box": np.array([[0, 0, 1000, 1000]], np.float32)}
LEAST_INT32 = -(2**31)


def ones(*shape):
    return np.ones(shape, np.float32)


def serve(folder, **models):
    """Beside a model `add`, in a worker of its own."""
    models["add"] = {"source": save_adder(1, folder / "add.onnx")}
    return Daemon("--config", write_config(folder, models), log=(folder / "log").open("w"))


def assert_add_serves(daemon):
    with client_of(daemon, tritonclient.http) as client:
        assert amount_added(client) == 1
    assert restarts_of(daemon, "add") == 0
    assert call(daemon, "/v2/health/ready")[0] == 200


def assert_answers_as_tvm(daemon, model, fixture):
    for request, answer in zip(
        *(read_folder(FIXTURES / fixture / kind) for kind in ("requests", "answers")), strict=True
    ):
        assert_same(result_of(post(daemon, model, request)[1]), answer, tolerance=0)


@pytest.mark.parametrize(
    ("fixture", "bad"),
    [
        ("boxes", HUGE_BOX),
        ("gather", {"i": np.full((4, 2), 10**12)}),
        ("take", {"i": np.full((4, 2), 10**12)}),
    ],
)
def test_a_tvm_kernel_that_crashes_fails_its_request(fixture, bad, tmp_path):
    ranges = {"i": [0, 10**15]} if "i" in bad else {}  # a careless owner's
    with serve(tmp_path, m={"source": FIXTURES / fixture / "model", "ranges": ranges}) as daemon:
        status, reply = post(daemon, "m", bad)
        assert status == 500
        assert "died of SIGSEGV in stage 'stage0'" in reply["error"]
        assert "model m: its worker died of SIGSEGV in stage 'stage0'" in (tmp_path / "log").read_text()
        assert_answers_as_tvm(daemon, "m", fixture)
        assert metrics_of(daemon)["sluice_worker_restarts_total", "m"] == 2
        assert_add_serves(daemon)


ATTENTION = {"d": ones(1, 4, 8), "w": ones(8, 24), "b": ones(24)}
ONNX_CASES = {  # a graph, its weights, a good value of `i`, and a bad one
    "MaxUnpool": (
        "(int64[1,1,1,1] i) => (float[1,1,2,2] y) { y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(d, i) }",
        {"d": ones(1, 1, 1, 1)},
        np.array([[[[0]]]]),
        2**40,
    ),
    "RoiAlign": (
        "(int64[1] i) => (float[1,2,1,1] y) { y = RoiAlign<sampling_ratio=2>(d, r, i) }",
        {"d": ones(1, 2, 8, 8), "r": ones(1, 4)},
        np.array([0]),
        2**31 - 1,
    ),
    "Attention": (
        "(int32[1] i) => (float[1,4,8] y) { y = com.microsoft.Attention<num_heads=2>(d, w, b, i) }",
        ATTENTION,
        np.array([1], np.int32),
        LEAST_INT32,
    ),
    "GroupQueryAttention": (
        """(int32[1] i) => (float[1,4,16] y) <int32 total = {4}> {
            y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(q, q, q, "", "", i, total) }""",
        {"q": floats(1, 4, 16)},
        np.array([3], np.int32),
        -1,
    ),  # the length of a mask of zeros, less one
    "Div": (
        "(int32[1] i) => (int32[1] y) { y = Div(least, i) }",
        {"least": np.array([LEAST_INT32], np.int32)},
        np.array([2], np.int32),
        -1,
    ),
}


@pytest.mark.parametrize("name", ONNX_CASES)
def test_a_bad_value_for_an_onnx_kernel_fails_its_request_at_worst(name, tmp_path):
    text, weights, good, bad = ONNX_CASES[name]
    model = save(parse("g " + text, weights=weights), tmp_path / "m.onnx")
    with serve(tmp_path, m={"source": model}) as daemon:
        status, reply = post(daemon, "m", {"i": np.full_like(good, bad)})
        crashed = restarts_of(daemon, "m") > 0
        assert status == 200 or "stage 'stage0'" in reply["error"]
        assert not crashed or status != 200
        assert not crashed or "model m: its worker died of SIG" in (tmp_path / "log").read_text()
        answer = post(daemon, "m", {"i": good})[1]["outputs"][0]["data"]
        np.testing.assert_allclose(answer, Reference(model)({"i": good})["y"].ravel(), rtol=1e-6)
        assert_add_serves(daemon)


def test_crashes_and_kills_under_load_fail_only_the_guilty(tmp_path):
    crashes, kills = (10, 4) if SANITIZED else (100, 20)
    requests, answers = (read_folder(FIXTURES / "boxes" / kind) for kind in ("requests", "answers"))
    stop = threading.Event()

    def ask_innocently(model, protocol, seed):
        with client_of(daemon, protocol) as client:
            for count in itertools.count():
                if stop.is_set():
                    return count
                if model == "add":
                    x = np.round(floats(2, 4, seed=seed * 10**6 + count) * 1000)
                    np.testing.assert_array_equal(infer(client, model, {"x": x}).as_numpy("y"), x + 1)
                else:
                    which = (seed + count) % len(requests)
                    found = infer(client, model, requests[which]).as_numpy("output_0")
                    np.testing.assert_array_equal(found, answers[which]["output_0"])
                stop.wait(0.002)

    def worker_of(model):
        return eventually(lambda: status_of(daemon, model)["worker_pid"])

    def reading():
        post(daemon, "m", requests[0])
        return daemon.memory_bytes(), len(daemon.descriptors())

    protocols = [tritonclient.http, tritonclient.grpc]
    with serve(tmp_path, m=dict(BOXES)) as daemon, ThreadPoolExecutor(6) as pool:
        clients = [
            pool.submit(ask_innocently, model, protocols[seed % 2], seed)
            for seed, model in enumerate(["m"] * 4 + ["add"] * 2)
        ]
        readings, killed, choice = [], set(), random.Random(0)
        try:
            for crash in range(crashes):
                assert post(daemon, "m", HUGE_BOX)[0] == 500
                readings.append(reading())
                if crash % (crashes // kills) == 0 and len(killed) < kills:
                    model = choice.choice(["m", "m", "add"])
                    killed.add(pid := worker_of(model))
                    os.kill(pid, signal.SIGKILL)
                    eventually(lambda: status_of(daemon, model)["worker_pid"] not in (pid, None))  # noqa: B023
        finally:
            stop.set()
        assert min(client.result() for client in clients) > 0
        assert len(killed) == kills
        statuses = {model["name"]: model["requests"] for model in status_of(daemon)["models"]}
        assert sum(statuses["add"].values()) == statuses["add"]["ok"]
        assert sum(statuses["m"].values()) == statuses["m"]["ok"] + crashes
        early, late = (
            np.median(readings[crashes // 5 : crashes // 2], axis=0),
            np.median(readings[-crashes // 3 :], axis=0),
        )
        assert late[1] <= early[1] + 1
        assert SANITIZED or late[0] < early[0] + 4 * 2**20


def test_a_worker_restarts_from_its_own_copy_without_planning_again(tmp_path):
    weights = {"w": floats(4, 4096), "v": floats(4096, 4)}
    proto = parse(
        "g (float[N,4] x) => (float[N,4] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }",
        weights=weights,
    )
    model = save(proto, tmp_path / "files/m.onnx", save_as_external_data=True)
    request = {"x": floats(2, 4)}
    wanted = Reference(model)(request)
    with serve(tmp_path, m={"source": model, "stages": 2}) as daemon:
        before = status_of(daemon, "m")
        shutil.rmtree(tmp_path / "files")
        os.kill(before["worker_pid"], signal.SIGKILL)
        assert_same(result_of(post(daemon, "m", request)[1]), wanted)
        after = status_of(daemon, "m")
        assert (after["worker_restarts"], after["plan"], len(after["stages"])) == (1, before["plan"], 2)
        assert after["worker_memory_bytes"] > 0
        assert metrics_of(daemon)["process_resident_memory_bytes",] > 2 * min(
            after["worker_memory_bytes"], 2**25
        )


def test_a_worker_that_cannot_start_again_makes_its_model_unready_until_it_can(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    with Daemon(save_adder(1, tmp_path / "m.onnx"), "--stages=1") as daemon:
        (saved,) = (tmp_path / "scratch").glob("*/stages/1/lib.onnx")
        saved.rename(tmp_path / "away")
        os.kill(status_of(daemon, "m")["worker_pid"], signal.SIGKILL)
        status, reply = post(daemon, "m", {"x": ones(1, 4)})
        assert (status, "cannot start again" in reply["error"]) == (503, True)
        assert call(daemon, "/v2/models/m/ready")[0] == 400
        eventually(lambda: call(daemon, "/v2/health/live")[0] == 400)  # so that its container is restarted
        (tmp_path / "away").rename(saved)
        eventually(lambda: call(daemon, "/v2/models/m/ready")[0] == 200)
        assert call(daemon, "/v2/health/live")[0] == 200
        assert post(daemon, "m", {"x": ones(1, 4)})[0] == 200


def is_gone(process):
    return read_while_alive(process / "stat").split()[2:3] in ([], ["Z"])


def test_workers_die_with_the_daemon_and_leave_no_files(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    with (
        serve(tmp_path, spin={"source": save(SPINNING, tmp_path / "spin.onnx")}) as daemon,
        send_spin(daemon, FOREVER),
    ):
        workers = daemon.processes()[1:]
        assert len(workers) == 2
        daemon.kill()
        eventually(lambda: all(map(is_gone, workers)))
    assert not list((tmp_path / "scratch").iterdir())


def test_a_signal_to_the_whole_group_is_the_daemons_to_act_on(tmp_path):
    with serve(tmp_path) as daemon:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            os.kill(status_of(daemon, "add")["worker_pid"], number)
        assert_add_serves(daemon)


def test_a_restarted_worker_keeps_no_clients_connection_open(tmp_path):
    with serve(tmp_path) as daemon, client_of(daemon, tritonclient.http) as client:
        amount_added(client)
        os.kill(status_of(daemon, "add")["worker_pid"], signal.SIGKILL)
        amount_added(client)
        descriptors = Path(f"/proc/{status_of(daemon, 'add')['worker_pid']}/fd").iterdir()
        assert [each.name for each in descriptors if each.readlink().name.startswith("socket:")] == ["3"]


def is_idle(daemon):
    return all(
        read_while_alive(thread / "stat").split(")")[-1].split()[:1] != ["R"] for thread in daemon.threads()
    )


@pytest.mark.parametrize("how", ["deadline", "hang-up"])
def test_the_engine_stops_a_loop_that_nobody_waits_for(how, tmp_path):
    with serve(tmp_path, spin={"source": save(SPINNING, tmp_path / "spin.onnx")}) as daemon:
        if how == "deadline":
            assert " 504 " in status_line_of(send_spin(daemon, FOREVER, timeout=200_000))
        else:
            with send_spin(daemon, FOREVER):
                eventually(lambda: status_of(daemon)["bytes_in_flight"] and not is_idle(daemon))
        eventually(lambda: is_idle(daemon))
        assert " 200 " in status_line_of(send_spin(daemon, 3))
        assert restarts_of(daemon, "spin") == 0


@pytest.mark.parametrize(
    ("limit", "status", "logged"),
    [("timeout", 504, "could not stop a request"), ("stuck_after", 500, "was stuck")],
)
def test_a_kernel_that_never_ends_costs_its_worker(limit, status, logged, tmp_path):
    request = read_folder(FIXTURES / "regions/requests")[0]
    endless = request | {"corners": np.array([[0, 0, 1e8, 1e8]], np.float32)}
    model = {"source": FIXTURES / "regions/model", "devices": ["cpu"]}
    with serve(tmp_path, m=model | ({"stuck_after": "1s"} if limit == "stuck_after" else {})) as daemon:
        assert (
            post(daemon, "m", endless, **({"timeout": 3 * 10**6} if limit == "timeout" else {}))[0] == status
        )
        assert_answers_as_tvm(daemon, "m", "regions")  # which wait behind it, and then for the next worker
        assert f"model m: its worker {logged} in stage 'stage0'" in (tmp_path / "log").read_text()
        assert restarts_of(daemon, "m") == 1
        assert_add_serves(daemon)


def test_a_made_up_sample_that_crashes_a_model_does_not_keep_it_from_serving(tmp_path):
    text = "g (int32[N] x) => (int32[N] y) <int32 least = {-2147483648}, int32 one = {1}, int32 ten = {10}> { a = Min(x, ten) b = Div(a, ten) c = Sub(b, one) d = Mul(b, ten) e = Add(c, d) y = Div(least, e) }"
    with serve(tmp_path, m={"source": save(text, tmp_path / "m.onnx"), "stages": None}) as daemon:
        assert post(daemon, "m", {"x": np.array([10], np.int32)})[1]["outputs"][0]["data"] == [-214748364]
    assert "model m is not warmed up; give it a `sample`" in (tmp_path / "log").read_text()


@pytest.mark.skipif(SANITIZED, reason="it only waits")
def test_a_made_up_sample_that_never_ends_does_not_keep_it_from_serving(tmp_path):
    text = SPINNING.replace("spun = Loop(n,", "r = Sub(two, n) m = Mul(r, huge) spun = Loop(m,")
    text = text.replace("<bool go", f"<int64 two = {{2}}, int64 huge = {{{FOREVER}}}, bool go")
    with serve(
        tmp_path, spin={"source": save(text, tmp_path / "spin.onnx"), "stuck_after": "200ms"}
    ) as daemon:
        assert " 200 " in status_line_of(send_spin(daemon, 2))
    assert "was stuck for 11 s while warming up in stage 'stage0'" in (tmp_path / "log").read_text()


def test_a_model_that_crashes_as_it_loads_fails_its_reload(tmp_path):
    text = "g (int32[1] x) => (int32[1] y) <int32[1] least = {-2147483648}, int32[1] m = {-1}> { q = Div(least, m) y = Add(x, q) }"
    with serve(tmp_path) as daemon:
        config = json.loads((tmp_path / "daemon.yaml").read_text())
        write_config(tmp_path, config["models"] | {"new": {"source": save(text, tmp_path / "new.onnx")}})
        assert "model 'new': its worker died of SIGFPE" in refusal("reload", daemon.address)
        assert_add_serves(daemon)


def test_files_that_are_overwritten_during_reloads_give_one_whole_version_or_an_error(tmp_path):
    def version(amount):
        weights = {name: np.full((2**15, 1, 4), amount, np.float32) for name in "vw"} | {
            "zero": np.array([0])
        }
        text = "g (float[N,4] x) => (float[N,4] y) { a = Add(x, v) b = Add(a, w) y = ReduceMax<keepdims=0>(b, zero) }"
        folder = tmp_path / str(amount)
        save(parse(text, weights=weights), folder / "m.onnx", save_as_external_data=True, location="m.data")
        return folder

    versions, stop = [version(1), version(10)], threading.Event()
    shutil.copytree(versions[0], tmp_path / "live")

    def keep_copying():
        for folder in itertools.cycle(versions):
            subprocess.run(["cp", folder / "m.data", tmp_path / "live/m.data"], check=True)
            if stop.wait(0.03):
                return

    with (
        serve(tmp_path, m={"source": "live/m.onnx"}) as daemon,
        client_of(daemon, tritonclient.http) as client,
    ):
        copier = threading.Thread(target=keep_copying)
        copier.start()
        try:
            for _ in range(3 if SANITIZED else 12):
                assert call(daemon, "/v2/repository/models/m/load", b"")[0] in (200, 400)
                assert amount_added(client, "m") in (2, 20)
        finally:
            stop.set()
            copier.join()
        assert restarts_of(daemon, "m") == 0
        assert_add_serves(daemon)


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory hides a copy")
@both_protocols
def test_a_binary_tensor_is_not_copied_on_its_way_through_a_worker(protocol, tmp_path):
    def peaks():
        words = [(process / "status").read_text().split() for process in daemon.processes()]
        return np.array([int(each[each.index("VmHWM:") + 1]) * 1024 for each in words])

    x = floats(2**21, 4)
    model = save("g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }", tmp_path / "m.onnx")
    with Daemon(model, "--stages=1") as daemon, client_of(daemon, protocol) as client:
        before = peaks()
        np.testing.assert_array_equal(infer(client, "m", {"x": x}).as_numpy("y"), -x)
        in_daemon, in_worker = (peaks() - before) / x.nbytes
    assert in_worker < 2.5  # the input and the output
    assert in_daemon < (2.5 if protocol is tritonclient.http else 3.5)  # and what gRPC has received


def test_the_plan_says_whether_a_pipeline_runs_inline(tmp_path):
    def sites(document):
        return {stage["site"] for stage in document["stages"]}

    for flags, site in [([], "inline"), (["--site=worker"], "worker"), (["--device=cpu"], "worker")]:
        inspected = sluice_json("inspect", EXAMPLE, *flags)
        assert (sites(inspected), inspected["stages"][0]["engine"]) == ({site}, "onnxruntime")
        assert sites(sluice_json("profile", EXAMPLE, "--seconds=0.05", *flags)) == {site}
    models = {
        "here": {"source": EXAMPLE, "stages": None},
        "apart": {"source": EXAMPLE, "stages": None, "site": "worker"},
    }
    with Daemon("--config", write_config(tmp_path, models)) as daemon:
        here, apart = status_of(daemon)["models"]
        assert (sites(here), here["worker_pid"], sites(apart)) == ({"inline"}, None, {"worker"})
        assert [process.name for process in daemon.processes()[1:]] == [str(apart["worker_pid"])]
        assert (
            post(daemon, "here", example_request())[1]["outputs"]
            == post(daemon, "apart", example_request())[1]["outputs"]
        )
        assert "inline" in sluice("status", daemon.address).stdout
    for risky in (save(SPINNING, tmp_path / "spin.onnx"), BOXES["source"], FIXTURES / "division/model"):
        assert sites(sluice_json("inspect", risky)) == {"worker"}
    assert sites(sluice_json("inspect", FIXTURES / "three_stage/plain")) == {"inline"}
