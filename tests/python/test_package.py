"""The Python package, as `make wheel` installs it into build/python."""

import concurrent.futures
import contextlib
import gc
import itertools
import os
import signal
import subprocess
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest

import python_support as moods
import sequence_support
import sluice
from python_support import order, write_moody
from service_support import FOREVER, SPINNING, eventually, save_adder
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import ROOT
from sluice_tools.real_tvm import FIXTURES, read_folder
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import example_request, floats, parse, run, save, save_layers


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return save_layers(tmp_path_factory.mktemp("layers") / "layers.onnx")


@pytest.fixture
def spinning(tmp_path):
    with sluice.Pipeline(save(SPINNING, tmp_path / "spin.onnx"), max_in_flight=4) as pipeline:
        yield pipeline


def test_it_runs_submits_maps_and_exports(layers, tmp_path):
    requests = [{"t0": floats(1 + seed % 4, 256, seed=seed)} for seed in range(100)]
    expected = list(map(Reference(layers), requests))
    with sluice.Pipeline(layers, stages=2) as pipeline:
        assert pipeline.inputs == {"t0": ("FP32", [-1, 256], False)}
        assert len(pipeline.stages) == 2
        futures = [pipeline.submit(request) for request in requests]
        assert not concurrent.futures.wait(futures).not_done
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            ways = [
                list(pool.map(pipeline.run, requests)),
                list(pipeline.map(iter(requests))),
                [f.result() for f in futures],
            ]
        assert len(list(itertools.islice(pipeline.map(itertools.cycle(requests)), 5))) == 5
        pipeline.export(tmp_path / "bundle")
        last = pipeline.submit(requests[0])
    assert last.done()
    for answers in ways:
        for answer, wanted in zip(answers, expected, strict=True):
            assert_same(answer, wanted)
    assert_same(run(tmp_path / "bundle", requests[0], tmp_path), expected[0])
    with pytest.raises(sluice.InvalidArgument, match="closed"):
        pipeline.run(requests[0])


def test_a_dict_is_a_pipeline_file_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/nonexistent")
    write_moody(tmp_path)
    description = {
        "stages": {
            "scale": {
                "python": "stage.py:Moody",
                "options": {"factor": np.int64(3)},
                "inputs": {"x": "input.x"},
            },
            "add": {"model": save_adder(1, tmp_path / "add.onnx"), "inputs": {"x": "scale.y"}},
        },
        "outputs": {"y": "add.y"},
    }
    with sluice.Pipeline(description) as pipeline:
        assert pipeline.run(order(1))["y"].tolist() == [[4, 4, 7, 10]]
        answers = pipeline.map([order(1), order(moods.REFUSE), order(2)])
        assert next(answers)["y"][0, 0] == 4
        with pytest.raises(sluice.InvalidArgument, match="no good"):
            next(answers)
        with pytest.raises(sluice.StageFailed, match="SIGSEGV"):
            pipeline.run(order(moods.CRASH))
        assert pipeline.profile(order(1), seconds=0.1)["throughput"] > 0
    with pytest.raises(sluice.StageFailed, match="KeyError"):
        sluice.profile(description, sample=order(moods.RAISE))
    assert len(sluice.partition(description, "-bundle", sample=order(1))["stages"]) == 2
    assert [stage["name"] for stage in sluice.profile("-bundle", seconds=0.1)["stages"]] == ["scale", "add"]
    description["stages"]["add"]["inputs"]["x"] = "scale.z"
    for attempt in (sluice.Pipeline, sluice.profile):
        with pytest.raises(sluice.InvalidArgument, match="stage 'scale' has no output 'z'"):
            attempt(description)


def test_numbers_pass_without_copies_and_outputs_are_the_callers_own(tmp_path):
    text = "g (int64 n, float[4] x) => (int64 y, float[4] later, float[4] x, float[4] c) <float[4] c = {1, 2, 3, 4}, "
    text += SPINNING.split("<", 1)[1].removesuffix("}") + " later = Identity(x) }"
    with sluice.Pipeline(
        save(text, tmp_path / "m.onnx"), devices="cpu:0" if 0 in os.sched_getaffinity(0) else ()
    ) as pipeline:
        x = floats(4)
        blockers = [pipeline.submit({"n": FOREVER, "x": x}) for _ in pipeline.stages["stage0"].devices]
        waiting = pipeline.submit({"n": 0, "x": x})
        x[:] = 7
        for blocker in blockers:
            blocker.cancel()
        answer = waiting.result()
        assert answer["later"].tolist() == [7] * 4
        assert not answer["y"].flags.owndata
        for array in answer.values():
            assert not np.shares_memory(array, x)
            array[...] = 0
        assert pipeline.run({"n": 0, "x": x})["c"].tolist() == [1, 2, 3, 4]
        watcher = weakref.ref(x)
        del x
        eventually(lambda: pipeline.run({"n": 0, "x": floats(4)}) and watcher() is None)


def test_any_layout_and_kind_of_string_is_taken(tmp_path):
    model = save(
        "g (float[?,?] x, string[?] s) => (float[?,?] y, string[?] t) { y = Neg(x) t = Identity(s) }",
        tmp_path / "m.onnx",
    )
    x = floats(6, 4)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    layouts = [x.T, x[::2, ::-1], x.astype(">f4"), unaligned, np.broadcast_to(x[0], (2, 4)), x[:0]]
    strings = [
        ["é", "b"],
        np.array(["é", "b"]),
        np.array(["é".encode(), b"b"]),
        np.array(["é", b"b"], object),
    ]
    with sluice.Pipeline(model) as pipeline:
        for layout, texts in zip(layouts, itertools.cycle(strings)):
            answer = pipeline.run({"x": layout, "s": texts})
            np.testing.assert_array_equal(answer["y"], -layout)
            assert answer["t"].tolist() == ["é".encode(), b"b"]
        for request, message in [
            ({"x": x.astype(np.float64), "s": ["a"]}, "input 'x' has datatype FP64"),
            ({"x": x.astype(complex), "s": ["a"]}, "complex128"),
            ({"x": x, "s": ["a", 1]}, "holds a int"),
            ({"x": x}, "input 's' is missing"),
        ]:
            with pytest.raises(ValueError, match=message):
                pipeline.run(request)


def test_deadlines_and_cancelling_stop_a_run(spinning):
    for _ in range(6):
        with pytest.raises(TimeoutError) as caught:
            spinning.run({"n": FOREVER}, timeout=0.02)
        assert isinstance(caught.value, sluice.DeadlineExceeded)
        future = spinning.submit({"n": FOREVER})
        assert future.cancel()
        assert concurrent.futures.wait([future]).done
    assert spinning.run({"n": 5})["y"] == 5


def test_other_threads_run_during_a_wait_and_callbacks_may_submit(spinning):
    future = spinning.submit({"n": FOREVER})
    followed = []
    future.add_done_callback(lambda _: followed.append(spinning.submit({"n": 3})))
    threading.Timer(0.05, future.cancel).start()
    with pytest.raises(concurrent.futures.CancelledError):
        future.result()
    assert eventually(lambda: followed)[0].result()["y"] == 3


def test_a_timeout_covers_the_wait_for_room(spinning):
    blockers = [spinning.submit({"n": FOREVER}) for _ in range(4)]
    with pytest.raises(sluice.DeadlineExceeded):
        spinning.run({"n": 1}, timeout=0.05)
    assert all(blocker.cancel() for blocker in blockers)


def test_no_callback_can_hang_the_pipeline(spinning):
    refusals = []

    def wait_and_exit(_):
        try:
            spinning.run({"n": FOREVER})
        except sluice.InvalidArgument as error:
            refusals.append(error)
        sys.exit()

    spinning.submit({"n": FOREVER}, timeout=0.5).add_done_callback(wait_and_exit)
    assert "callback" in str(eventually(lambda: refusals)[0])
    assert spinning.run({"n": 5})["y"] == 5


def test_bfloat16_passes_as_its_numbers(tmp_path):
    text = (
        "g (bfloat16[2] x) => (float[2] y, bfloat16[2] z) { y = Cast<to=1>(x) n = Neg(y) z = Cast<to=16>(n) }"
    )
    with sluice.Pipeline(save(text, tmp_path / "m.onnx")) as pipeline:
        answer = pipeline.run({"x": np.array([1, 2.5], ml_dtypes.bfloat16)})
    assert (answer["y"].tolist(), answer["z"].tolist()) == ([1, 2.5], [-1, -2.5])


def test_a_pipelines_own_batch_is_used(tmp_path):
    code = moods.MOODY.replace("os.getpid()", "1").replace(
        "return answer", "print(len(x), file=open(LOG, 'a')); return answer"
    )
    code += f"LOG = {str(tmp_path / 'sizes')!r}"
    source = moods.write_stage(tmp_path, code, "Moody", rows_independent=True)
    source.write_text(source.read_text().replace("{", '{"batch": 16,', 1))
    with sluice.Pipeline(source) as pipeline:
        (tmp_path / "sizes").unlink()
        futures = [pipeline.submit(order(number)) for number in [moods.DAWDLE] * 2 + [*range(60)]]
        assert [future.result()["y"][0, 0] for future in futures[2:]] == [*range(0, 120, 2)]
    assert max(map(int, (tmp_path / "sizes").read_text().split())) > 1


def test_a_pipeline_lives_as_long_as_its_requests():
    threads = threading.active_count()
    future = sluice.Pipeline(EXAMPLE).submit(example_request())
    gc.collect()
    assert_same(future.result(), example_answer(example_request()))
    eventually(lambda: threading.active_count() <= threads)


@pytest.mark.parametrize(
    "wait",
    [
        "pipeline.run(forever)",
        "list(pipeline.map([forever] * 9))",
        "[pipeline.submit(forever) for _ in range(9)]",
    ],
)
def test_ctrl_c_ends_any_wait_and_the_program(tmp_path, wait):
    program = f"""
import sluice, sys
with sluice.Pipeline(sys.argv[1], max_in_flight=4) as pipeline:
    forever = {{"n": {FOREVER}}}
    pipeline.submit(forever)
    print(flush=True)
    {wait}
"""
    launcher = ["env", "--default-signal=INT", f"PYTHONPATH={ROOT}/build/python"]
    command = [*launcher, sys.executable, "-c", program, save(SPINNING, tmp_path / "spin.onnx")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT


def test_params_are_replaced_and_exported(tmp_path):
    model = save(
        parse("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", weights={"w": floats(64, 64)}),
        tmp_path / "m.onnx",
    )
    request, new = {"x": floats(1, 64)}, floats(64, 64, seed=1)
    with sluice.Pipeline(model) as pipeline:
        assert pipeline.stages["stage0"].params["w"].shape == [64, 64]
        pipeline.set_params("stage0", {"w": new})
        assert_same(pipeline.run(request), {"y": request["x"] @ new})
        sluice.write_tensors(tmp_path / "w.params", {"w": -new})
        pipeline.load_params("stage0", tmp_path / "w.params")
        pipeline.export(tmp_path / "bundle")
        with pytest.raises(sluice.InvalidArgument, match="weight 'w'"):
            pipeline.set_params("stage0", {"w": new[1:]})
    assert_same(run(tmp_path / "bundle", request, tmp_path), {"y": request["x"] @ -new})
    assert_same(sluice.read_tensors(tmp_path / "w.params"), {"w": -new})


def test_a_tvm_module_is_cut_and_exported_for_tvm(tmp_path):
    request, answer = (read_folder(FIXTURES / "forms" / name)[0] for name in ("requests", "answers"))
    with sluice.Pipeline(FIXTURES / "forms/model", stages=2) as pipeline:
        pipeline.export(tmp_path / "tvm", format="tvm")
    with sluice.Pipeline(tmp_path / "tvm") as pipeline:
        assert_same(pipeline.run(request), answer)


def test_sequences_keep_their_state_and_their_weights(tmp_path):
    model = sequence_support.save_history(tmp_path / "m.onnx")
    sequences = sequence_support.random_sequences(lambda *_: (1, 1, 64), 4)
    with (
        sluice.Pipeline(model, state={"seen": "seen_next"}, max_sequences=4) as pipeline,
        contextlib.ExitStack() as stack,
    ):
        assert (list(pipeline.inputs), list(pipeline.outputs)) == (["x"], ["y"])
        with pytest.raises(sluice.InvalidArgument, match="keeps state"):
            pipeline.run(sequences[0][0])
        for _ in range(9):
            with pipeline.sequence() as sequence:
                sequence.run(sequences[0][0])
        opened = [stack.enter_context(pipeline.sequence()) for _ in sequences]
        futures = [
            [sequence.submit(requests[0])] for sequence, requests in zip(opened, sequences, strict=True)
        ]
        pipeline.set_params("stage0", {"w": np.zeros((64, 64), np.float32)})
        for own, sequence, requests in zip(futures, opened, sequences, strict=True):
            own += map(sequence.submit, requests[1:])
        answers = [[future.result() for future in own] for own in futures]
        assert not pipeline.sequence().run(sequences[0][0])["y"].any()
    sequence_support.assert_each_equals_its_loop(answers, sequences, sequence_support.history_loop(model))
