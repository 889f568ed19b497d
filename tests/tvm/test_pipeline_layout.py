"""TVM's pipeline folders: those that TVM exported, and those that Sluice exports for TVM to run."""

import json
import shutil

import numpy as np
import pytest

from sluice_tools.client import assert_same
from sluice_tools.program import sluice_json
from sluice_tools.real_tvm import FIXTURES, run_in_tvm
from sluice_tools.three_stage import example_answer
from support import CPUS, example_request, floats, refusal, run, sluice
from tvm_support import (
    FORMS,
    answers_of,
    assert_equals_tvm,
    assert_identical,
    copy_of,
    editing,
    tvm_answers,
    tvm_stage,
    write_pipeline,
)

pytestmark = pytest.mark.parsers


@pytest.fixture
def exported(tmp_path):
    """A copy, whose files still name the original's."""
    return copy_of("three_stage/plain", tmp_path)


def assert_runs_the_example(source, folder):
    expected = example_answer(example_request())["result"]
    assert_same(run(source, example_request(), folder), {"output_0": expected}, 1e-6)


@pytest.mark.parametrize("variant", ["plain", "joined"])
def test_the_example_as_tvm_exported_it(variant, tmp_path):
    source = FIXTURES / "three_stage" / variant
    assert_runs_the_example(source, tmp_path)
    assert_runs_the_example(source / "config", tmp_path)
    described = sluice_json("inspect", source)
    assert described["kind"] == "tvm-pipeline"
    assert [stage["devices"] for stage in described["stages"]] == [[], [f"cpu:{CPUS[0]}"], []]


@pytest.mark.parametrize("prefix", ["gone/", "/gone/", "C:\\models\\", ""])
def test_a_moved_folder(prefix, exported, tmp_path):
    for file in (exported / "config", exported / "load_config"):
        text = file.read_text().replace(str(FIXTURES / "three_stage/plain") + "/", json.dumps(prefix)[1:-1])
        file.write_text("\ufeff" + text + "\r\n")
    assert_runs_the_example(exported, tmp_path)


def test_a_copied_folder_reads_its_own_files(exported, tmp_path):
    np.savez(tmp_path / "zero.npz", p0=np.zeros((3, 3), np.float32))
    sluice("params", tmp_path / "zero.npz", "-o", exported / "params2")
    request = example_request()
    assert_same(run(exported, request, tmp_path), {"output_0": request["data_0"] - 2})


@pytest.mark.parametrize("keys", [0, 2, 3], ids=["v0.8", "with_inputs", "with_params"])
def test_older_variants(keys, exported, tmp_path):
    config = json.loads((exported / "pipeline_config").read_text())
    for module in config["module_connection"]:
        del module["cpu_affinity"]
    older = {key: config[key] for key in ["module_connection", "input_connection", "param_connection"][:keys]}
    (exported / "pipeline_config").write_text(json.dumps(older or config["module_connection"]))
    assert_runs_the_example(exported, tmp_path)


def test_inferred_inputs_of_one_name_stay_apart(exported):
    modules = json.loads((exported / "pipeline_config").read_text())["module_connection"]
    del modules[0]["output"][1]
    (exported / "pipeline_config").write_text(json.dumps(modules))
    assert [spec["name"] for spec in sluice_json("inspect", exported)["inputs"]] == [
        "data_0",
        "stage1_data_1",
        "stage2_data_1",
    ]


def test_devices_of_another_machine(exported, tmp_path):
    with editing(exported / "pipeline_config") as config:
        config["module_connection"][0]["cpu_affinity"] = "4000,4001"
    with editing(exported / "load_config") as modules:
        modules[1]["dev"] = "1,3"
        modules.reverse()
    assert sluice_json("inspect", exported)["stages"][0]["devices"] == ["cpu:4000-4001"]
    assert_runs_the_example(exported, tmp_path)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("load_config", '"dev": "1,0"', '"dev": "2,99"', "device cuda:99 is not available"),
        ("load_config", '"dev": "1,0"', '"dev": "7,0"', "load_config: [0].dev is '7,0'"),
        ("load_config", '"mod_idx": 1', '"mod_idx": 0', "repeats the mod_idx 0"),
        ("load_config", "lib1.so", "lost.so", "[1].lib_name names"),
        ("config", '"load_config":', '"load":', "lacks the key `load_config`"),
        (
            "pipeline_config",
            '"mod_idx": 2, "input',
            '"mod_idx": 9, "input',
            "is 9, which load_config does not list",
        ),
        ("pipeline_config", '"input_name": "data_1"', '"input_name": "data_7"', "no input 'data_7'"),
        ("pipeline_config", '"input_name": "data_1"', '"input_name": "data_0"', "bound twice"),
        ("pipeline_config", '"output_idx": 1', '"output_idx": 5', "has no output 5"),
        ("pipeline_config", '"global_output_index": 0', '"global_output_index": 1', "global output 0"),
        (
            "pipeline_config",
            '"global_output_index": 0',
            '"global_output_index": 0}, {"mod_idx": 0, "input_name": "data_0"',
            "closes the cycle",
        ),
        ("pipeline_config", '"cpu_affinity": ""', '"cpu_affinity": "all"', "cpu_affinity of stage0"),
        ("pipeline_config", "]}]", "]}", "line 1, column"),
    ],
)
def test_a_bad_folder(file, old, new, message, exported):
    (exported / file).write_text((exported / file).read_text().replace(old, new, 1))
    assert message in refusal("check", exported)


@pytest.mark.parametrize(
    ("name", "stages"), [("residual", 3), ("residual", "all"), ("odd_outputs", 1), ("odd_outputs", "all")]
)
def test_tvm_runs_what_sluice_cut(name, stages, tmp_path):
    model = FIXTURES / name / "model"
    if stages == "all":
        stages = sluice_json("inspect", model)["stages"][0]["node_count"]
    sluice("export", model, "--stages", stages, "--format", "tvm", "-o", "out", cwd=tmp_path)
    assert_identical(run_in_tvm(tmp_path / "out", FIXTURES / name / "requests"), tvm_answers(name))
    assert_equals_tvm(shutil.move(tmp_path / "out", tmp_path / "moved"), name, tmp_path)


def test_tvm_runs_a_pipeline_that_meets_all_of_its_faults(tmp_path):
    """Late and shared inputs, an output that a stage reads twice, repeated outputs, and a stage without inputs."""
    constant = copy_of("three_stage/plain", tmp_path)
    np.savez(tmp_path / "fixed.npz", data_0=floats(3, 3), data_1=floats(3, 3), p0=np.ones((3, 3), np.float32))
    sluice("params", tmp_path / "fixed.npz", "-o", constant / "params2")
    stages = {
        "a": tvm_stage(1, data_0="input.p0", data_1="input.p0"),
        "b": tvm_stage(2, data_0="a.0", data_1="a.0"),
        "c": tvm_stage(2) | {"params": str(constant / "params2")},
        "d": tvm_stage(2, data_1="input.late", data_0="c.0"),
        "unread": tvm_stage(0, data_0="input.p0"),
    }
    file = write_pipeline(tmp_path, stages, b="b.0", again="b.0", d="d.0", late="input.late")
    sluice("export", file, "--format", "TVM", "-o", tmp_path / "out")

    (tmp_path / "requests").mkdir()
    requests = [{"p0": floats(3, 3, seed=i), "late": floats(3, 3, seed=10 + i)} for i in range(9)]
    for i, request in enumerate(requests):
        np.savez(tmp_path / f"requests/{i}.npz", **request)
    answers = run_in_tvm(tmp_path / "out", tmp_path / "requests")
    for request, answer in zip(requests, answers, strict=True):
        b = 4 * (2 * request["p0"] + 5)
        expected = [b, b, 6 * floats(3, 3) + request["late"], request["late"]]
        assert_same(answer, {f"output_{i}": value for i, value in enumerate(expected)}, 1e-6)
    assert_identical(answers_of(tmp_path / "out", tmp_path / "requests", tmp_path), answers)


def test_export_keeps_affinity_and_param_groups(exported, tmp_path):
    sluice("export", exported, "--format", "tvm", "-o", exported)  # in place
    config = json.loads((exported / "pipeline_config").read_text())
    assert [module["cpu_affinity"] for module in config["module_connection"]] == ["", str(CPUS[0]), ""]
    assert {"global_param_name": "offsets", "mod_idx": 1} in config["param_connection"]
    assert_runs_the_example(exported, tmp_path)


def test_export_replaces_nothing_else(exported):
    (exported / "notes.txt").write_text("mine")
    assert "'notes.txt', which is no part of a TVM pipeline" in refusal(
        "export", FORMS / "model", "--format", "tvm", "-o", exported
    )
    assert "--format" in refusal("export", FORMS / "model", "--format", "zip", "-o", exported, code=2)
