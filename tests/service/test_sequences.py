"""State that stays in its stage, through Triton's sequence calls."""

import json
import os
import queue
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import shared_memory

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

import sequence_support as models
from python_support import write_pipeline, write_stage
from remote_support import REMOTE_TIMEOUT
from sequence_support import (
    LSTM_STATE,
    MODULUS,
    assert_each_equals_its_loop,
    digest_step,
    random_sequences,
    stream,
)
from service_support import (
    FOREVER,
    both_protocols,
    client_of,
    eventually,
    infer,
    metrics_of,
    post,
    save_adder,
    status_of,
    write_config,
)
from sluice_tools.client import triton_inputs
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES
from sluice_tools.remote import move_stages
from support import call, floats, json_request, manifest, refusal, save, sluice

LSTM_FLAGS = [f"--state={name}={output}" for name, output in LSTM_STATE.items()]
START = {"sequence_start": True}


def lstm_sequences():
    return random_sequences(lambda number, step: (1 + step % 3, 1 + number % 2, 8))


def digest_request(x):
    return {"n": np.array(0), "x": np.int64([x]), "i": np.int64([0])}


def configure(folder, factor=31, server=None, **settings):
    source = models.save_digest(folder / f"{factor}.onnx", factor)
    settings = {"source": source, "state": {"s": "s_next"}, "stages": None} | settings
    return write_config(folder, {"m": settings}, cache="off", **server or {})


@pytest.mark.threads
@pytest.mark.parametrize("flags", [["--stages=1"], ["--stages=3"], ["--cut=middle"]], ids=" ".join)
def test_an_lstm_equals_its_loop(tmp_path, flags):
    model, sequences = models.save_lstm(tmp_path / "m.onnx"), lstm_sequences()
    with Daemon(model, *LSTM_FLAGS, *flags) as daemon:
        assert_each_equals_its_loop(stream(daemon, "m", sequences), sequences, models.lstm_loop(model))
        assert status_of(daemon, "m")["sequences"] == 0


@pytest.mark.parametrize("flags", [[], ["--stages=1"], ["--stages=3"]], ids=" ".join)
def test_a_tvm_cell_equals_its_loop(flags):
    sequences = random_sequences(lambda *_: (1, 8))
    with Daemon(FIXTURES / "cell/model", "--name=m", "--state=h=1", *flags) as daemon:
        assert_each_equals_its_loop(stream(daemon, "m", sequences), sequences, models.cell_loop)


@pytest.mark.parsers
@both_protocols
def test_a_bundle_keeps_its_state_for_single_calls(tmp_path, protocol):
    model, sequences = models.save_lstm(tmp_path / "m.onnx"), lstm_sequences()
    plan = sluice_json("export", model, *LSTM_FLAGS, "--cut=middle", "-o", tmp_path / "m")
    assert [sorted(stage["state"]) for stage in plan["stages"]] == [["c0", "h0"], ["c1", "h1"]]
    assert manifest(tmp_path / "m")["inputs"] == ["x"]
    answers = [[] for _ in sequences]
    with Daemon(tmp_path / "m") as daemon, client_of(daemon, protocol) as client:
        for number, request, parameters in models.interleaved(sequences):
            answers[number].append({"y": infer(client, "m", request, **parameters).as_numpy("y")})
        described = call(daemon, "/v2/models/m")[1]
        assert [each["name"] for each in described["inputs"] + described["outputs"]] == ["x", "y"]
        assert "sequence_batching" in str(client.get_model_config("m"))
    assert_each_equals_its_loop(answers, sequences, models.lstm_loop(model))


@pytest.mark.threads
@pytest.mark.parsers
def test_sequences_share_batches_while_their_states_grow(tmp_path):
    model = models.save_history(tmp_path / "m.onnx")
    sequences = random_sequences(lambda number, _: (1 + number % 2, 1, 64))
    settings = {
        "source": model,
        "state": {"seen": "seen_next"},
        "stages": 2,
        "max_batch": 8,
        "max_batch_delay": "200ms",  # however slow the client is
    }
    with Daemon("--config", write_config(tmp_path, {"m": settings})) as daemon:
        assert_each_equals_its_loop(stream(daemon, "m", sequences), sequences, models.history_loop(model))
        assert status_of(daemon, "m")["batches"] < 0.8 * sum(map(len, sequences))


def test_a_python_stage_has_state_that_others_may_read(tmp_path):
    code = """
    class Total:
        inputs = {"x": ("FP32", [-1, 4]), "total": ("FP32", [-1, 4])}
        outputs = {"y": ("FP32", [-1, 4])}
        def __call__(self, x, total): return {"y": x + total / 2}
    """
    write_stage(tmp_path / "inner", code, "Total", state={"total": "y"})
    stages = {
        "total": {"model": "inner/pipeline.yaml", "inputs": {"x": "input.x"}},
        "add": {"model": save_adder(1, tmp_path / "add.onnx"), "inputs": {"x": "total.y"}},
    }

    def loop(requests):
        total = 0
        for request in requests:
            total = request["x"] + total / 2
            yield {"y": total + 1}

    sequences = random_sequences(lambda *_: (2, 4))
    with Daemon(write_pipeline(tmp_path, stages, {"y": "add.y"}, "m.yaml"), "--device=cpu") as daemon:
        assert_each_equals_its_loop(stream(daemon, "m", sequences), sequences, loop)


def test_a_state_that_is_its_requests_own_memory_is_copied(tmp_path):
    text = "g (float[N,4096] x, float[other,4096] last) => (float[N,4096] y, float[N,4096] next) { y = Neg(last) next = Identity(x) }"
    sequences = random_sequences(lambda *_: (1, 4096), 8)

    def loop(requests):
        return ({"y": -each} for each in [0 * requests[0]["x"], *(request["x"] for request in requests[:-1])])

    with Daemon(save(text, tmp_path / "m.onnx"), "--state=last=next", "--stages=1") as daemon:
        assert_each_equals_its_loop(stream(daemon, "m", sequences), sequences, loop)


def test_a_failure_leaves_the_state_or_says_that_the_sequence_has_ended(tmp_path):
    with Daemon("--config", configure(tmp_path)) as daemon:
        assert "needs a `sequence_id`" in digest_step(daemon, 0, 1)[1]
        assert "sequence '7' is not open" in digest_step(daemon, 7, 1)[1]
        assert "at most 128" in digest_step(daemon, "x" * 129, 1, **START)[1]
        assert digest_step(daemon, 7, 1, **START) == (200, 1)
        assert digest_step(daemon, 7, 9, fails=True)[0] == 400
        assert "true or false" in digest_step(daemon, 7, 9, sequence_start=1)[1]
        assert digest_step(daemon, 7, 2) == (200, 33)
        assert "has ended" in digest_step(daemon, 7, 9, fails=True, sequence_end=True)[1]
        assert digest_step(daemon, 7, 5, **START) == (200, 5)
        status, error = digest_step(daemon, 7, 1, spin=FOREVER, timeout=2_000_000)
        assert (status, "sequence '7' has ended" in error) == (504, True)
        assert "is not open" in digest_step(daemon, 7, 1)[1]

        assert digest_step(daemon, 8, 1, **START) == (200, 1)
        os.kill(status_of(daemon, "m")["worker_pid"], signal.SIGKILL)
        status, error = digest_step(daemon, 8, 1)
        assert (status, "its state was lost" in error, "has ended" in error) == (503, True, True)


def test_an_answer_that_cannot_be_delivered_ends_its_sequence(tmp_path):
    memory = shared_memory.SharedMemory(create=True, size=4)
    with Daemon("--config", configure(tmp_path)) as daemon, client_of(daemon, tritonclient.grpc) as client:
        client.register_system_shared_memory("small", memory.name, 4)
        memory.close()
        memory.unlink()
        output = tritonclient.grpc.InferRequestedOutput("digest")
        output.set_shared_memory("small", 4)
        assert digest_step(daemon, 1, 1, **START) == (200, 1)
        with pytest.raises(InferenceServerException, match="takes 8 bytes"):
            infer(client, "m", digest_request(1), sequence_id=1, outputs=[output])
        assert "is not open" in digest_step(daemon, 1, 1)[1]


@pytest.mark.parametrize(
    "bad",
    [digest_request(2) | {"i": np.int64([2])}, digest_request(2) | {"x": np.float32([2])}],
    ids=["run", "type"],
)
def test_on_a_stream_no_request_runs_behind_one_that_failed(tmp_path, bad):
    replies = queue.Queue()
    with Daemon("--config", configure(tmp_path)) as daemon, client_of(daemon, tritonclient.grpc) as client:
        client.start_stream(lambda result, error: replies.put(error))
        for step, request in enumerate([digest_request(1), bad, *map(digest_request, range(50))]):
            inputs = triton_inputs(request, protocol=tritonclient.grpc)
            client.async_stream_infer("m", inputs, sequence_id=1, sequence_start=step == 0)
        assert [replies.get(timeout=60) is None for _ in range(52)] == [True] + [False] * 51


def test_sequences_are_bounded_in_number(tmp_path):
    with Daemon("--config", configure(tmp_path, max_sequences=2)) as daemon:
        assert [digest_step(daemon, name, 1, **START)[0] for name in "abca"] == [200, 200, 503, 200]
        assert (
            metrics_of(daemon)["sluice_sequences", "m"],
            metrics_of(daemon)["sluice_state_bytes", "m"],
        ) == (2, 16)
        assert post(daemon, "m", {}, sequence_id="b", sequence_end=True)[0] == 200
        assert digest_step(daemon, "c", 1, **START)[0] == 200


def test_an_idle_sequence_ends(tmp_path):
    with Daemon("--config", configure(tmp_path, sequence_timeout="1s")) as daemon:
        assert digest_step(daemon, "a", 1, **START)[0] == 200
        eventually(lambda: status_of(daemon, "m")["sequences"] == 0)
        assert "been idle for 1 s" in digest_step(daemon, "a", 1)[1]


def test_sequences_are_bounded_in_bytes(tmp_path):
    settings = {
        "source": models.save_history(tmp_path / "m.onnx"),
        "state": {"seen": "seen_next"},
        "max_state": "1KiB",
    }
    with Daemon("--config", write_config(tmp_path, {"m": settings})) as daemon:

        def step(name, **parameters):
            return post(daemon, "m", {"x": floats(1, 1, 64)}, sequence_id=name, **parameters)[0]

        assert [step("a", **START), step("a"), step("a"), step("b", **START), step("a")] == [200] * 4 + [503]
        assert [step("b", sequence_end=True), step("a"), step("a")] == [200, 200, 413]


def test_one_tokens_holder_cannot_touch_anothers(tmp_path):
    (tmp_path / "tokens").write_text("first\nsecond\n")
    with Daemon("--config", configure(tmp_path, server={"tokens": "tokens"})) as daemon:

        def step(token, x, **parameters):
            request = json_request({"n": np.int64([0]), "x": np.int64([x]), "i": np.int64([0])})
            request["inputs"][0]["shape"] = []
            request["parameters"] = {"sequence_id": 1, **parameters}
            status, reply = call(daemon, "/v2/models/m/infer", request, {"Authorization": f"Bearer {token}"})
            return reply["outputs"][0]["data"][0] if status == 200 else status

        assert [step("first", 1, **START), step("second", 2), step("second", 3, **START)] == [1, 400, 3]
        assert [step("second", 1, sequence_end=True), step("first", 1)] == [94, 32]


@pytest.mark.parsers
def test_a_reload_lets_open_sequences_finish_on_their_own_version(tmp_path):
    with Daemon("--config", configure(tmp_path)) as daemon, client_of(daemon, tritonclient.grpc) as client:
        assert [digest_step(daemon, name, 1, **START)[1] for name in "ab"] == [1, 1]
        configure(tmp_path, 100)
        assert call(daemon, "/sluice/reload", {})[1]["loaded"] == ["m"]
        assert [
            digest_step(daemon, "a", 1)[1],
            digest_step(daemon, "b", 1, **START)[1],
            digest_step(daemon, "b", 1)[1],
        ] == [32, 1, 101]

        write_config(tmp_path, {"m": {"source": save_adder(1, tmp_path / "add.onnx")}}, cache="off")
        assert call(daemon, "/sluice/reload", {})[1]["loaded"] == ["m"]
        assert infer(client, "m", digest_request(1), sequence_id="a", sequence_end=True).as_numpy(
            "digest"
        ) == [993]
        assert digest_step(daemon, "b", 1, sequence_end=True) == (200, 10101)
        eventually(lambda: len(daemon.processes()) == 2)


def test_a_reload_mixes_no_versions_sequences(tmp_path):
    def configure_versions(*factors):
        versions = {
            number + 1: models.save_digest(tmp_path / f"{each}.onnx", each)
            for number, each in enumerate(factors)
        }
        return write_config(tmp_path, {"m": {"versions": versions, "state": {"s": "s_next"}}})

    with Daemon("--config", configure_versions(10, 100)) as daemon:
        assert [digest_step(daemon, 1, 5, model=model, **START)[1] for model in ("m/versions/1", "m")] == [
            5,
            5,
        ]
        configure_versions(20, 200)
        assert call(daemon, "/sluice/reload", {})[1]["loaded"] == ["m"]
        assert [digest_step(daemon, 1, 1)[1], digest_step(daemon, 1, 1, **START)[1]] == [501, 1]
        assert digest_step(daemon, 1, 1, model="m/versions/1")[1] == 51


def test_a_stream_ends_if_a_step_cannot_even_be_read(tmp_path):
    replies = queue.Queue()
    with Daemon("--config", configure(tmp_path)) as daemon, client_of(daemon, tritonclient.grpc) as client:
        client.start_stream(lambda result, error: replies.put(str(error)))
        for step, version in enumerate(["", "9"]):
            inputs = triton_inputs(digest_request(1), protocol=tritonclient.grpc)
            client.async_stream_infer("m", inputs, version, sequence_id=1, sequence_start=step == 0)
        assert "the stream has ended" in [replies.get(timeout=60) for _ in range(3)][2]


@pytest.mark.threads
def test_no_step_is_lost_or_repeated_under_cancellations_reloads_and_kills(tmp_path):
    """A client knows its sequence's digest for each version of the model, and one of them must hold throughout."""
    calm, outcomes = threading.Event(), []

    def client(seed):
        dice, digests = random.Random(seed), None
        while not calm.is_set():
            x, mood = dice.randrange(1000), dice.random()
            options = {"fails": mood < 0.1} | (
                {"spin": dice.choice([0, 3000, FOREVER]), "timeout": dice.randrange(1, 20_000)}
                if mood > 0.9
                else {}
            )
            if digests is None:
                options = START
            status, answer = digest_step(daemon, seed + 1, x, **options)
            if status == 200:
                following = {
                    factor: (held * factor + x) % MODULUS
                    for factor, held in (digests or {31: 0, 37: 0}).items()
                }
                digests = {factor: held for factor, held in following.items() if held == answer}
                assert digests, f"seed {seed}: {answer} is none of {following}"
            elif "has ended" in answer:
                digests = None
            outcomes.append("right" if status == 200 else "ended" if digests is None else "untouched")

    def wait_for_more():
        count = outcomes.count("right")
        eventually(lambda: outcomes.count("right") > count + 150 or any(each.done() for each in clients))

    with Daemon("--config", configure(tmp_path, cuts="y")) as daemon, ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, seed) for seed in range(8)]
        try:
            for factor in (37, 31, 37):
                wait_for_more()
                os.kill(eventually(lambda: status_of(daemon, "m")["worker_pid"]), signal.SIGKILL)
                wait_for_more()
                configure(tmp_path, factor, cuts="y")
                assert call(daemon, "/sluice/reload", {})[0] == 200
            wait_for_more()
        finally:
            calm.set()
        for each in clients:
            each.result()
    assert set(outcomes) == {"right", "ended", "untouched"}


@pytest.mark.threads
def test_state_stays_on_the_hosts_that_hold_it(tmp_path):
    model, sequences, bundle = models.save_lstm(tmp_path / "m.onnx"), lstm_sequences(), tmp_path / "m"
    sluice("export", model, *LSTM_FLAGS, "--cut=middle", "-o", bundle)
    with ExitStack() as stack:
        hosts = [stack.enter_context(Daemon(bundle, "--stage=stage1", "--device=cpu")) for _ in range(2)]
        move_stages(bundle, {"stage1": [f"grpc://{host.grpc_address}" for host in hosts]})
        front = stack.enter_context(Daemon(bundle, REMOTE_TIMEOUT))
        assert_each_equals_its_loop(stream(front, "m", sequences), sequences, models.lstm_loop(model))

        def step(name, **parameters):
            return post(front, "m", {"x": floats(1, 1, 8)}, sequence_id=name, **parameters)

        def open_on_hosts():
            return [status_of(host, "stage1")["sequences"] for host in hosts]

        assert [step(name, **START)[0] for name in "abcd"] == [200] * 4
        assert open_on_hosts() == [2, 2]
        assert status_of(front, "m")["state_bytes"] == 4 * 2 * 16 * 4
        for name in "cd":
            assert post(front, "m", {}, sequence_id=name, sequence_end=True)[0] == 200
        eventually(lambda: open_on_hosts() == [1, 1])
        hosts[0].kill()
        (kept, _), (lost, reply) = sorted(map(step, "ab"), key=lambda each: each[0])
        assert (kept, lost, "has ended" in reply["error"]) == (200, 503, True)
        assert [step(name, **START)[0] for name in "abcd"] == [200] * 4


def test_a_decoder_is_cut_without_a_sample(tmp_path):
    text = """g (float[N,new,8] x, float[N,total,1] mask, float[N,past,8] cache) => (float[N,total,8] y, float[N,total,8] present)
        { a = Sin(x)  present = Concat<axis=1>(cache, a)  b = Mul(present, mask)  y = Cos(b) }"""
    plan = sluice_json(
        "partition",
        save(text, tmp_path / "m.onnx"),
        "--state=cache=present",
        "--stages=2",
        "-o",
        tmp_path / "m",
    )
    assert sorted(map(len, (stage["state"] for stage in plan["stages"]))) == [0, 1]


def test_run_takes_a_folder_as_one_sequence(tmp_path):
    model, requests = models.save_lstm(tmp_path / "m.onnx"), max(lstm_sequences(), key=len)
    (tmp_path / "in").mkdir()
    for step, request in enumerate(requests):
        np.savez(tmp_path / f"in/{step}.npz", **request)
    sluice("run", model, *LSTM_FLAGS, "--stages=2", "--input-dir", tmp_path / "in", "-o", tmp_path / "out")
    answers = [dict(np.load(tmp_path / f"out/{step}.npz")) for step in range(len(requests))]
    assert_each_equals_its_loop([answers], [requests], models.lstm_loop(model))
    assert sluice_json("profile", model, *LSTM_FLAGS, "--stages=2", "--seconds=0.1")["throughput"] > 0


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"state": {"z": "s_next"}}, "no input 'z'"),
        ({"state": {"s": "s_nxt"}}, "did you mean 's_next'"),
        (
            {"state": {"n": "s_next"}, "inputs": {"x": "input.x", "i": "input.i", "s": "input.s"}},
            "but its state 's_next' is",
        ),
        ({"state": {"s": "s_next", "x": "digest"}}, "input 'x' is a state, so it takes no other binding"),
    ],
)
def test_a_mistake_names_its_place(tmp_path, keys, message):
    stage = {
        "model": str(models.save_digest(tmp_path / "m.onnx")),
        "inputs": {name: f"input.{name}" for name in "nxi"},
    }
    (tmp_path / "p.yaml").write_text(
        json.dumps({"stages": {"a": stage | keys}, "outputs": {"y": "a.digest"}}, indent=1)
    )
    error = refusal("check", tmp_path / "p.yaml")
    assert message in error
    assert "p.yaml:" in error
