"""Cutting compiled graphs, and mixing them with ONNX stages."""

import json
import shutil

import numpy as np
import pytest

from sluice_tools.client import assert_same
from sluice_tools.program import sluice_json
from sluice_tools.real_tvm import FIXTURES, run_in_tvm
from sluice_tools.three_stage import example_answer
from support import CONFIGS, example_request, floats, manifest, refusal, run, save, sluice
from tvm_support import FORMS, assert_equals_tvm, assert_identical, tvm_answers, tvm_stage, write_pipeline

RESIDUAL = FIXTURES / "residual/model"


def calls_of(graph_file):
    return [node for node in json.loads(graph_file.read_text())["nodes"] if node["op"] == "tvm_op"]


@pytest.mark.parametrize("name", ["residual", "odd_outputs"])
def test_any_number_of_stages_up_to_one_for_each_node(name, tmp_path):
    model = FIXTURES / name / "model"
    count = len(calls_of(model / "graph.json"))
    for stages in range(2, count + 1):
        plan = sluice_json("partition", model, "--stages", stages, "-o", tmp_path / "cut")
        assert len(plan["stages"]) == stages
        assert sum(stage["node_count"] for stage in plan["stages"]) == count
        assert plan["inputs"] == sluice_json("inspect", model)["inputs"]
        assert_equals_tvm(tmp_path / "cut", name, tmp_path)
    assert f"it has {count} nodes" in refusal(
        "partition", model, "--stages", count + 1, "-o", tmp_path / "cut"
    )


def test_a_cut_after_every_node_of_the_residual_network(tmp_path):
    names = [node["name"] for node in calls_of(RESIDUAL / "graph.json")]
    listed = sluice_json("inspect", RESIDUAL, "--cuts")["cuts"]
    assert [cut["tensor"] for cut in listed] == names[:-1]
    assert max(cut["tensors"] for cut in listed) == 2  # inside a block, the skip crosses too
    for count, name in enumerate(names[:-1], 1):
        plan = sluice_json("partition", RESIDUAL, "--cut", name, "-o", tmp_path / "cut")
        assert [stage["node_count"] for stage in plan["stages"]] == [count, len(names) - count]
        assert_equals_tvm(tmp_path / "cut", "residual", tmp_path)
    assert "after it would be empty" in refusal("inspect", RESIDUAL, "--cut", names[-1])
    assert "before it would be empty" in refusal("inspect", RESIDUAL, "--cut", names[1], "--cut", names[1])
    assert "no node that the outputs need" in refusal("inspect", RESIDUAL, "--cut", "data")


@pytest.mark.threads
@pytest.mark.parametrize(
    "flags", [[], ["--stages", 4], ["--stages", 2, "--device", "cpu", "--device", "cpu"]]
)
def test_planned_and_profiled(flags, tmp_path):
    sluice("partition", RESIDUAL, *flags, "-o", tmp_path / "cut")
    assert_equals_tvm(tmp_path / "cut", "residual", tmp_path)
    assert sluice_json("profile", tmp_path / "cut", "--seconds", 0.1)["requests"] > 0


@pytest.mark.parsers
def test_each_stage_of_a_factory_library_has_only_its_own_weights(tmp_path):
    sluice("partition", FORMS / "factory.so", "--stages", 3, "-o", tmp_path / "cut")
    bundle = shutil.move(tmp_path / "cut", tmp_path / "moved")
    weights = np.load(FORMS / "weights.npz")
    requests, answers = FORMS / "requests", []
    for number, stage in enumerate(manifest(bundle)["stages"].values()):
        assert [stage[key].split("/")[1] for key in ("lib", "json", "params")] == [
            "lib.so",
            "graph.json",
            "params",
        ]
        names = [spec["name"] for spec in sluice_json("params", bundle / stage["params"])["params"]]
        assert names == [f"p{2 * number}", f"p{2 * number + 1}"]
        library = (bundle / stage["lib"]).read_bytes()
        assert len(library) < (FORMS / "no_params.so").stat().st_size + 16384
        assert not any(weight.tobytes()[:32] in library for weight in weights.values())

        if number > 0:  # each stage is a whole model to TVM's graph executor
            requests = tmp_path / f"requests{number}"
            requests.mkdir()
            for i, answer in enumerate(answers):
                np.savez(requests / f"{i}.npz", **dict.fromkeys(stage["inputs"], answer["output_0"]))
        answers = run_in_tvm((bundle / stage["lib"]).parent, requests)
    assert_identical(answers, tvm_answers("forms"))


@pytest.mark.threads
def test_tvm_and_onnx_stages_in_one_pipeline(tmp_path):
    middle = {
        "model": str(CONFIGS / "three-stage/second.onnx"),
        "inputs": {"data_0": "a.0", "data_1": "input.data_1"},
    }
    stages = {
        "a": tvm_stage(0, data_0="input.data_0"),
        "b": middle,
        "c": tvm_stage(2, data_0="b.sum", data_1="a.output_1"),
    }
    file = write_pipeline(tmp_path, stages, result="c.0")
    sluice("export", file, "-o", tmp_path / "bundle")
    for source in (file, tmp_path / "bundle"):
        assert_same(run(source, example_request(), tmp_path), example_answer(example_request()), 1e-6)
    assert "stage 'b' is not a TVM model" in refusal(
        "export", file, "--format", "tvm", "-o", tmp_path / "tvm"
    )


def test_a_dynamic_producer_cannot_send_a_tvm_stage_the_wrong_size(tmp_path):
    save("g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }", tmp_path / "a.onnx")
    stages = {"a": {"model": "a.onnx", "inputs": {"x": "input.x"}}, "b": tvm_stage(0, data_0="a.y")}
    file = write_pipeline(tmp_path, stages, y="b.0")
    assert_same(run(file, {"x": floats(3, 3)}, tmp_path), {"y": 1 - floats(3, 3)})
    np.savez(tmp_path / "short.npz", x=floats(1, 3))
    assert "stage 'b' failed: input 'data_0' has shape [1, 3]" in refusal(
        "run", file, "--input", tmp_path / "short.npz"
    )
