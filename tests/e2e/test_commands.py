"""The command line's contract: flags, results, exit codes and NumPy files."""

import json
import os

import numpy as np
import pytest

from sluice_tools import seeded
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import sluice_json
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import (
    CONFIGS,
    CPUS,
    example_request,
    floats,
    needs_two_cpus,
    refusal,
    run,
    save,
    save_layers,
    sluice,
)

COMMANDS = ["devices", "inspect", "partition", "plan", "export", "run", "profile", "check", "serve"]
FIRST = EXAMPLE.with_name("first.onnx")


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return save_layers(tmp_path_factory.mktemp("layers") / "layers.onnx")


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert command in sluice("--help").stdout
    assert f"Example: sluice {command}" in sluice(command, "--help").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["prfile"],
        ["partition", FIRST],
        ["profile", FIRST, "--stages=0"],
        ["profile", FIRST, "--seconds=soon"],
        ["profile", FIRST, "--seconds=nan"],
        ["profile", FIRST, "--device=gpu"],
        ["profile", FIRST, "--shape=3x3"],
        ["profile", FIRST, "--shape=data_0=3xx3"],
        ["profile", FIRST, "--cut=plus_one", "--stages=3"],
        ["profile", EXAMPLE, "--stages=2"],
        ["run", FIRST, "--input=x.npy"],
        ["run", FIRST, "--input-dir=."],
        ["serve"],
        ["serve", FIRST, "--http=nowhere"],
        ["serve", FIRST, "--name=a/b"],
        ["serve", FIRST, "--config", CONFIGS / "sluice.yaml"],
    ],
    ids=str,
)
def test_wrong_usage_exits_with_2(arguments):
    done = sluice(*arguments, code=2)
    assert done.stderr
    assert not done.stdout


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not an ONNX model"),
        (b"<html>", "is not an ONNX model"),
        (FIRST.read_bytes()[:100], "or is truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model(content, message, tmp_path):
    (tmp_path / "m.ONNX").write_bytes(content)
    assert message in refusal("inspect", tmp_path / "m.ONNX")


def test_devices_follow_the_affinity_mask():
    machine = sluice_json("devices")
    assert machine["cpus"] == CPUS == sorted(cpu for core in machine["cores"] for cpu in core["cpus"])
    confined = sluice("devices", "--json", preexec_fn=lambda: os.sched_setaffinity(0, CPUS[-1:]))
    assert json.loads(confined.stdout)["usable_cpus"] == CPUS[-1:]


def test_inspect():
    result = sluice_json("inspect", EXAMPLE)
    assert result["inputs"] == [{"name": f"data_{i}", "datatype": "FP32", "shape": [3, 3]} for i in (0, 1)]
    assert [output["source"] for output in result["outputs"]] == ["third.result"]
    assert [i["source"] for i in result["stages"][2]["inputs"]] == ["second.sum", "first.minus_two"]
    assert "first.minus_two" in sluice("inspect", EXAMPLE).stdout


@needs_two_cpus
def test_partition_uses_the_named_devices(layers, tmp_path):
    def devices(*flags):
        return [
            s["devices"] for s in sluice_json("partition", layers, *flags, "-o", tmp_path / "b")["stages"]
        ]

    a, b = (f"cpu:{cpu}" for cpu in CPUS[:2])
    assert devices("--stages=2", "--device", b, "--device", a) == [[b], [a]]
    assert devices("--stages=3", "--device", a, "--device", b) in ([[a], [a], [b]], [[a], [b], [b]])
    assert devices("--stages=1", "--device", a, "--device", b) == [[a, b]]
    wide = f"{a}{'-' if CPUS[1] == CPUS[0] + 1 else ','}{CPUS[1]}"
    for named in ([a, wide], [wide, a]):
        assert devices("--stages=2", *(f"--device={device}" for device in named)) == [[d] for d in named]
    assert devices("--stages=2", f"--device={a},{CPUS[1]}") == [[a], [b]]


@needs_two_cpus
def test_the_free_choice_says_what_it_compared(layers, tmp_path):
    result = sluice_json("partition", layers, f"--device=cpu:{CPUS[0]},{CPUS[1]}", "-o", tmp_path / "bundle")
    for arrangement in [
        "2 replicas of the whole model",
        "one stage with 2 threads",
        "a pipeline of 2 stages",
    ]:
        assert arrangement in result["reason"]
    request = {"t0": floats(3, 256)}
    assert_same(run(tmp_path / "bundle", request, tmp_path), Reference(layers)(request))


@needs_two_cpus
def test_wide_replicas_give_the_same_answers(tmp_path):
    model, wide = seeded.generate("mobilenet_v2", tmp_path), f"--device=cpu:{CPUS[0]},{CPUS[1]}"
    request = {"image": floats(1, 3, 224, 224)}
    for stages in (1, 2):
        answer = run(model, request, tmp_path, f"--stages={stages}", *[wide] * 4)
        assert_same(answer, Reference(model)(request))


@pytest.mark.threads
def test_profile():
    result = sluice_json("profile", EXAMPLE, "--seconds=0.2", "--concurrency=5")
    latency = result["latency_ms"]
    assert set(latency) == {"mean", "median", "min", "max", "std", "p99"}
    assert latency["min"] <= latency["median"] <= latency["p99"] <= latency["max"]
    assert result["concurrency"] == 5
    assert 5000 / latency["max"] <= result["throughput"] <= result["requests"] / 0.2  # true at any speed
    assert [stage["name"] for stage in result["stages"]] == ["first", "second", "third"]
    assert result["bottleneck"] == min(result["stages"], key=lambda stage: stage["capacity"])["name"]
    assert "slowest" in sluice("profile", EXAMPLE, "--seconds=0.01").stdout


def echo_model(onnx_type, folder):
    return save(f"g ({onnx_type}[] x) => ({onnx_type}[] y) {{ y = Identity(x) }}", folder / "echo.onnx")


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("onnx_type", "array"),
    [
        ("float", np.asfortranarray(floats(2, 3, 4))),
        ("float", floats(2, 3).astype(">f4")),
        ("float", np.float32(1.5)),
        ("float", floats(0, 3)),
        ("float16", floats(5).astype(np.float16)),
        ("double", floats(5).astype(np.float64)),
        ("bool", floats(5) > 0),
        ("int8", np.array([-128, 127], np.int8)),
        ("uint64", np.array([2**64 - 1], np.uint64)),
        ("string", np.array([["", "né"], ["日本語", "a\0b"]])),
        ("string", np.array([b"\xff\xfe", b"x"])),
    ],
)
def test_run_reads_and_writes_what_numpy_does(onnx_type, array, tmp_path):
    np.save(tmp_path / "x.npy", array)
    sluice("run", echo_model(onnx_type, tmp_path), "--input", f"x={tmp_path}/x.npy", "-o", tmp_path / "y.npz")
    with np.load(tmp_path / "y.npz") as result:
        np.testing.assert_array_equal(result["y"], array.astype(array.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"data_0": np.zeros((3, 3))}, "input 'data_0' has datatype FP64, but the model takes FP32 [3, 3]"),
        ({"data_0": floats(9)}, "input 'data_0' has shape [9]"),
        ({"data0": floats(3, 3)}, "no input 'data0'; did you mean 'data_0'?"),
        ({}, "input 'data_0' is missing"),
        ({"data_0": np.array([{}])}, "array 'data_0': its dtype 'O' is not supported"),
    ],
)
def test_run_refuses_a_wrong_request(request_, message, tmp_path):
    np.savez(tmp_path / "in.npz", **request_)
    assert message in refusal("run", FIRST, "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parsers
@pytest.mark.threads
def test_run_streams_a_folder_and_a_bad_file_fails_alone(tmp_path):
    requests, answers = tmp_path / "in", tmp_path / "out"
    requests.mkdir()
    for i in range(40):
        (np.savez_compressed if i % 2 else np.savez)(requests / f"é{i}.npz", **example_request(i))
    whole = (requests / "é0.npz").read_bytes()
    (requests / "cut short.npz").write_bytes(whole[:-40])
    (requests / "flipped.npz").write_bytes(whole.replace(example_request(0)["data_0"].tobytes(), bytes(36)))

    result = json.loads(
        sluice("run", EXAMPLE, "--input-dir", requests, "-o", answers, "--json", code=1).stdout
    )
    assert [failure["file"] for failure in result["failures"]] == [
        f"{requests}/cut short.npz",
        f"{requests}/flipped.npz",
    ]
    assert len(list(answers.iterdir())) == result["written"] == 40
    for i in range(40):
        with np.load(answers / f"é{i}.npz") as answer:
            assert_same(dict(answer), example_answer(example_request(i)))
    assert "overwrite the requests" in refusal(
        "run", EXAMPLE, "--input-dir", requests, "-o", requests, code=2
    )
