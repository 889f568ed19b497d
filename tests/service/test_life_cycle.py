"""Reloading, loading and unloading, placement, and the plan cache."""

import contextlib
import itertools
import json
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from service_support import (
    amount_added,
    both_protocols,
    client_of,
    eventually,
    infer,
    save_adder,
    status_of,
    write_config,
)
from sluice_tools.program import SLUICE, Daemon, sluice_json
from sluice_tools.three_stage import EXAMPLE
from support import CPUS, call, floats, needs_two_cpus, parse, refusal, save, sluice
from tvm_support import FORMS, copy_of


@contextlib.contextmanager
def under_load(daemon, ask):
    """Gives the set of answers, which grows while the block runs. A failed request fails the test."""
    stop, answers = threading.Event(), set()

    def keep_asking(protocol):
        with client_of(daemon, protocol) as client:
            while not stop.is_set():
                answers.add(ask(client))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking, protocol) for protocol in [tritonclient.http, tritonclient.grpc]]
        try:
            yield answers
        finally:
            stop.set()
        for client in clients:
            client.result()


@pytest.mark.threads
def test_fifty_reloads_under_load(tmp_path):
    """Each of two stages adds half, so a request that met two versions would get 1.5."""
    stages = {
        name: {"model": "half.onnx", "inputs": {"x": source}}
        for name, source in [("a", "input.x"), ("b", "a.y")]
    }
    (tmp_path / "p.yaml").write_text(json.dumps({"stages": stages, "outputs": {"y": "b.y"}}))
    save_adder(0.5, tmp_path / "half.onnx")
    models = {
        "add": {"source": "p.yaml", "stages": 2, "max_batch": 4},
        "other": {"source": save_adder(7, tmp_path / "other.onnx")},
    }
    with (
        Daemon("--config", write_config(tmp_path, models)) as daemon,
        client_of(daemon, tritonclient.http) as client,
    ):
        with under_load(daemon, amount_added) as answers:
            for amount in [2, 1] * 25:
                save_adder(amount / 2, tmp_path / "half.onnx")
                assert call(daemon, "/sluice/reload", b"")[1]["loaded"] == ["add"]
                assert amount_added(client) == amount
        assert answers == {1, 2}
        model = status_of(daemon, "add")
        assert (model["loads"], status_of(daemon, "other")["loads"]) == (51, 1)
        assert sum(model["requests"].values()) == model["requests"]["ok"]


@pytest.mark.threads
def test_reload_reports_its_outcome_and_a_bad_file_changes_nothing(tmp_path):
    models = {name: {"source": save_adder(1, tmp_path / f"{name}.onnx")} for name in ("add", "same", "gone")}
    config, control = write_config(tmp_path, models), f"unix:{tmp_path}/control"
    with (
        Daemon("--config", config, "--control", tmp_path / "control") as daemon,
        client_of(daemon, tritonclient.http) as client,
    ):
        assert (tmp_path / "control").stat().st_mode & 0o077 == 0
        save_adder(2, tmp_path / "add.onnx")
        (tmp_path / "gone.onnx").write_text("broken")
        assert "model 'gone'" in refusal("reload", control)
        config.write_text("models: [")
        assert "daemon.yaml:1" in refusal("reload", daemon.address)
        assert [amount_added(client, name) for name in models] == [1, 1, 1]

        models["new"] = models.pop("gone") | {"source": "add.onnx"}
        write_config(tmp_path, models, max_connections=9)
        assert sluice_json("reload", control) == {
            "loaded": ["add", "new"],
            "removed": ["gone"],
            "unchanged": ["same"],
            "needs_restart": True,
        }
        assert [amount_added(client, name) for name in models] == [2, 1, 2]
        assert not client.is_model_ready("gone")

        models["same"]["queue"] = 3
        write_config(tmp_path, models)
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: [model["loads"] for model in status_of(daemon)["models"]] == [2, 2, 1])
    assert not (tmp_path / "control").exists()
    assert "cannot reach a daemon" in refusal("reload", control)


def test_weights_may_be_overwritten_under_the_daemon(tmp_path):
    def write(amount):
        proto = parse(
            "g (float[N,4] x) => (float[N,4] y) { a = Add(x, w) y = ReduceMax<keepdims=0>(a, zero) }",
            weights={"w": np.full((512, 1, 4), amount, np.float32), "zero": np.array([0])},
        )
        save(proto, tmp_path / "new/add.onnx", save_as_external_data=True, location="w.data")
        for file in list((tmp_path / "new").iterdir()):
            shutil.copy(file, tmp_path)
            file.unlink()

    write(1)
    with (
        Daemon(tmp_path / "add.onnx", "--stages=1") as daemon,
        client_of(daemon, tritonclient.http) as client,
    ):
        write(2)
        assert amount_added(client) == 1
        assert sluice_json("reload", daemon.address)["loaded"] == ["add"]
        (tmp_path / "w.data").write_bytes(b"")
        assert amount_added(client) == 2


def test_a_tvm_model_is_reloaded_from_the_same_paths(tmp_path):
    model, request = copy_of("forms/model", tmp_path), dict(np.load(FORMS / "requests/0.npz"))
    with Daemon(model, "--name=m", "--stages=2") as daemon, client_of(daemon, tritonclient.grpc) as client:
        assert sluice_json("reload", daemon.address)["unchanged"] == ["m"]
        shutil.copy(FORMS / "retrained/model/weights.params", model)
        sluice("reload", daemon.address)
        np.testing.assert_array_equal(
            infer(client, "m", request).as_numpy("output_0"),
            np.load(FORMS / "retrained/answers/0.npz")["output_0"],
        )


@pytest.mark.parsers
@both_protocols
def test_the_repository(protocol, tmp_path):
    def states():
        index = client.get_model_repository_index()
        return (
            [model["state"] for model in index]
            if protocol is tritonclient.http
            else [m.state for m in index.models]
        )

    models = {"add": {"source": save_adder(1, tmp_path / "add.onnx")}}
    with Daemon("--config", write_config(tmp_path, models)) as daemon, client_of(daemon, protocol) as client:
        client.unload_model("add")
        sluice("reload", daemon.address)
        assert (states(), client.is_model_ready("add"), client.is_server_ready()) == (
            ["UNAVAILABLE"],
            False,
            True,
        )
        with pytest.raises(InferenceServerException, match="is unloaded"):
            amount_added(client)
        assert status_of(daemon, "add")["requests"]["refused"] == 1
        write_config(tmp_path, models | {"more": {"source": save_adder(5, tmp_path / "more.onnx")}})
        for name in ("add", "more"):
            client.load_model(name)
        assert (states(), amount_added(client), amount_added(client, "more")) == (["READY"] * 2, 1, 5)

        for name, options, message in [
            ("more.onnx", {}, "has no model 'more.onnx'"),
            ("add", {"config": "{}"}, "only from the daemon's own file"),
            (
                "add",
                {"config": "{}", "files": {"file:1/model.onnx": b"x"}},
                "only from the daemon's own file",
            ),
        ]:
            with pytest.raises(InferenceServerException, match=message):
                client.load_model(name, **options)


def test_thirty_loads_and_unloads_level_off(tmp_path):
    weights = {"w": floats(4, 2**19), "v": floats(2**19, 4)}
    model = save(
        parse("g (float[N,4] x) => (float[N,4] y) { a = MatMul(x, w) y = MatMul(a, v) }", weights=weights),
        tmp_path / "m.onnx",
    )
    models = {
        "m": {"source": model, "stages": 2},
        "tvm": {"source": FORMS / "factory.so", "devices": ["cpu"]},
    }

    def in_use():
        return np.array([daemon.memory_bytes(), len(daemon.threads()), len(daemon.descriptors())])

    readings = []
    with (
        Daemon("--config", write_config(tmp_path, models, grpc="off"), grpc=None) as daemon,
        client_of(daemon, tritonclient.http) as client,
    ):
        for _ in range(30):
            for name in models:
                client.load_model(name)
            infer(client, "m", {"x": floats(1, 4)})
            for name in models:
                client.unload_model(name)
            eventually(lambda: len(daemon.processes()) == 1)
            readings.append(in_use())
        # An unload answers before its threads and files have gone, so a reading may count a few of them.
        most = np.median(readings[5:10], axis=0) + np.array([weights["w"].nbytes, 0, 0])
        eventually(lambda: all(in_use() <= most))


@needs_two_cpus
def test_models_keep_off_each_others_cores(tmp_path):
    def cores():
        return {
            m["name"]: {d for s in m["stages"] for d in s["devices"]} for m in status_of(daemon)["models"]
        }

    sluice(
        "export",
        save_adder(1, tmp_path / "add.onnx"),
        "--device",
        f"cpu:{CPUS[0]}",
        "-o",
        tmp_path / "bundle",
    )
    for first in (
        {"source": "bundle"},
        {"source": "add.onnx", "devices": [f"cpu:{CPUS[0]}"]},
        {"source": EXAMPLE, "stages": 3},
    ):
        models = {"b": {"source": "bundle"}, "a": first}
        with Daemon("--config", write_config(tmp_path, models)) as daemon:
            placed = cores()
            assert not placed["a"] & placed["b"]
            models["b"]["queue"] = 1
            write_config(tmp_path, models)
            sluice("reload", daemon.address)
            assert cores() == placed


@pytest.mark.parametrize("stages", [None, 2])
def test_a_restart_does_not_measure_again(stages, tmp_path):
    def start(**changes):
        model = {"source": "add.onnx", "stages": stages} | changes
        with (
            Daemon("--config", write_config(tmp_path, {"add": model}, cache="plans")) as daemon,
            client_of(daemon, tritonclient.http) as client,
        ):
            return amount_added(client), status_of(daemon, "add")["plan"].endswith("(cached)")

    save_adder(1, tmp_path / "add.onnx")
    assert [start(), start(queue=1)] == [(1, False), (1, True)]
    for file in (tmp_path / "plans").glob("*/plan.json"):
        file.write_text("{")
    assert [start(), start()] == [(1, False), (1, True)]
    assert start(shapes={"x": "8x4"}) == (1, False)
    save_adder(2, tmp_path / "add.onnx")
    assert start() == (2, False)


def test_status_watch_repeats(tmp_path):
    with (
        Daemon(save_adder(1, tmp_path / "add.onnx"), "--stages=1") as daemon,
        under_load(daemon, amount_added),
    ):
        command = [SLUICE, "status", daemon.address, "--watch", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
            reports = (json.loads(line)["models"][0] for line in itertools.islice(watcher.stdout, 60))
            first = next(reports)
            later = next(
                (each for each in reports if each["requests"]["ok"] > first["requests"]["ok"]), first
            )
            watcher.terminate()
    assert later is not first
    assert later["rate"] > 0
