"""Pipelines as stages, cutting a pipeline's stage, and libraries of custom operators."""

import shutil

import numpy as np
import onnx.parser
import pytest

from python_support import write_pipeline
from service_support import save_adder, status_of, write_config
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import ROOT, Daemon, sluice_json
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import CPUS, example_request, floats, manifest, parse, refusal, run, save, save_layers, sluice

OPERATORS = ROOT / "build/release/tests/operators/libcustom-operators.so"


def stage_names(source, *flags):
    return [stage["name"] for stage in sluice_json("inspect", source, *flags)["stages"]]


@pytest.mark.parsers
def test_a_bundle_and_a_pipeline_file_are_stages(tmp_path):
    sluice("export", EXAMPLE, "--device", f"cpu:{CPUS[0]}", "-o", tmp_path / "inner")
    stages = {
        "b": {"model": EXAMPLE, "inputs": {"data_0": "input.data_1", "data_1": "a.result"}},
        "a": {"model": "inner", "inputs": {"data_0": "input.data_0", "data_1": "input.data_1"}},
    }
    source = write_pipeline(tmp_path, stages, {"once": "a.result", "twice": "b.0"})
    request = example_request()
    once = example_answer(request)["result"]
    expected = {
        "once": once,
        "twice": example_answer({"data_0": request["data_1"], "data_1": once})["result"],
    }
    assert stage_names(source) == [
        f"{outer}-{inner}" for outer in "ab" for inner in ("first", "second", "third")
    ]
    assert_same(run(source, request, tmp_path), expected)
    with Daemon(source, "--stage=b-second") as daemon:
        assert infer_all(daemon.address, "b-second", [request], 1)[0].keys() == {"sum"}
    sluice("export", source, "-o", tmp_path / "outer")
    shutil.rmtree(tmp_path / "inner")
    assert_same(run(tmp_path / "outer", request, tmp_path), expected)


@pytest.mark.parsers
def test_nesting_without_end_is_refused(tmp_path):
    def nest(name, inner, count):
        stages = {f"s{i}": {"model": inner, "inputs": {"x": "input.x"}} for i in range(count)}
        return write_pipeline(tmp_path, stages, {"y": "s0.y"}, name)

    assert "is a stage of itself" in refusal("check", nest("loop.yaml", "loop.yaml", 1))
    inner = save_adder(1, tmp_path / "add.onnx")
    for level in range(7):
        inner = nest(f"{level}.yaml", inner, 6 if level else 1)
    assert "256 times" in refusal("check", inner)


@pytest.fixture
def chain(tmp_path):
    save("g (float[N,256] x) => (float[N,256] y) { a = Neg(x) y = Abs(a) }", tmp_path / "light.onnx")
    stages = {
        "before": {"model": "light.onnx", "inputs": {"x": "input.x"}},
        "heavy": {"model": save_layers(tmp_path / "heavy.onnx"), "inputs": {"t0": "before.y"}},
        "after": {"model": "light.onnx", "inputs": {"x": "heavy.t12"}},
    }
    request = {"x": floats(3, 256)}
    answer = {"y": abs(Reference(tmp_path / "heavy.onnx")({"t0": abs(request["x"])})["t12"])}
    return write_pipeline(tmp_path, stages, {"y": "after.y"}), request, answer


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--stages=5"], ["before", "heavy-stage0", "heavy-stage1", "heavy-stage2", "after"]),
        (
            ["--cut=t6", "--cut=after.a"],
            ["before", "heavy-stage0", "heavy-stage1", "after-stage0", "after-stage1"],
        ),
    ],
)
def test_partition_cuts_the_heavy_stage(chain, tmp_path, flags, names):
    source, request, answer = chain
    plan = sluice_json("partition", source, *flags, "--shape=x=64x256", "-o", tmp_path / "bundle")
    assert plan["check"]["largest_difference"] < 1e-4
    assert list(manifest(tmp_path / "bundle")["stages"]) == names
    assert_same(run(tmp_path / "bundle", request, tmp_path), answer)


def test_the_daemon_cuts_it_too_and_keeps_the_plan(chain, tmp_path):
    source, request, answer = chain
    config = write_config(tmp_path, {"m": {"source": source, "stages": 4, "max_batch": 4}})
    for cached in (False, True)[: len(CPUS)]:
        with Daemon("--config", config) as daemon:
            status = status_of(daemon, "m")
            assert (len(status["stages"]), status["max_batch"], "(cached)" in status["plan"]) == (
                4,
                4,
                cached,
            )
            assert_same(infer_all(daemon.address, "m", [request], 1)[0], answer)
    assert "cannot be joined" in refusal("inspect", source, "--stages=2", code=2)


def test_custom_operators_are_run_cut_bundled_and_served(tmp_path):
    model = parse(
        "g (float[N,4] x) => (float[N,4] y) { a = test.sluice.Cube(x) b = Neg(a) y = test.sluice.Cube(b) }"
    )
    model.opset_import.append(onnx.helper.make_opsetid("test.sluice", 1))
    source, library = save(model, tmp_path / "m.onnx"), shutil.copy(OPERATORS, tmp_path)
    request = {"x": floats(2, 4)}
    answer = {"y": -(request["x"] ** 9)}
    assert "Cube" in refusal("check", source)
    assert "not a library" in refusal(
        "run", source, "--operators", source, "--input", save_request(tmp_path, request)
    )
    assert_same(run(source, request, tmp_path, "--operators", library), answer)
    stages = {"own": {"model": source, "operators": [OPERATORS.name], "inputs": {"x": "input.x"}}}
    models = {
        "file": {"source": write_pipeline(tmp_path, stages, {"y": "own.y"})},
        "model": {"source": source, "operators": library},
    }
    with Daemon("--config", write_config(tmp_path, models)) as daemon:
        for name in models:
            assert_same(infer_all(daemon.address, name, [request], 1)[0], answer)
    sluice("partition", source, "--operators", OPERATORS.name, "--stages=2", "-o", "bundle", cwd=tmp_path)
    (tmp_path / OPERATORS.name).unlink()
    assert_same(run(tmp_path / "bundle", request, tmp_path), answer)


def save_request(folder, request):
    np.savez(folder / "request.npz", **request)
    return folder / "request.npz"
