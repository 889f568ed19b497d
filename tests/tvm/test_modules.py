"""Every form of a TVM module, against TVM's own answers."""

import json
import os
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES, read_folder, run_in_tvm
from support import CPUS, needs_two_cpus, refusal, sluice
from tvm_support import FORMS, answers_of, assert_equals_tvm, assert_identical, copy_of, editing, tvm_answers

parsers, threads = pytest.mark.parsers, pytest.mark.threads


@parsers
@pytest.mark.parametrize(
    "form",
    [
        "model",
        "factory.so",
        "objects.tar",
        "module.tar",
        "nested.tar",
        "system_lib.so",
        "system_lib.tar",
        "linked_params.so",
    ],
)
def test_each_form_runs_and_exports(form, tmp_path):
    assert_equals_tvm(FORMS / form, "forms", tmp_path)
    sluice("export", FORMS / form, "--stages", 2, "-o", tmp_path / "bundle")
    assert_equals_tvm(tmp_path / "bundle", "forms", tmp_path)


@pytest.mark.parametrize("form", ["c_target.so", "c_target.tar"])
def test_c_target(form, tmp_path):
    answers = answers_of(FORMS / form, FORMS / "requests", tmp_path)
    for answer, expected in zip(answers, tvm_answers("forms"), strict=True):
        assert_same(answer, expected, 1e-5)  # other kernels, so other rounding


def test_factory_without_params_takes_them_from_beside_it(tmp_path):
    library = shutil.copy(FORMS / "no_params.so", tmp_path / "net.so")
    assert "weight 'p0' is missing, and 5 more" in refusal("check", library)
    shutil.copy(FORMS / "retrained/model/weights.params", tmp_path / "net.params")
    assert_equals_tvm(library, "forms/retrained", tmp_path)
    assert_equals_tvm(tmp_path, "forms/retrained", tmp_path)


def test_named_params_come_before_embedded_ones(tmp_path):
    stage = {
        "lib": str(FORMS / "factory.so"),
        "params": str(FORMS / "retrained/model/weights.params"),
        "inputs": {"data": "input.data"},
    }
    (tmp_path / "p.yaml").write_text(json.dumps({"stages": {"a": stage}, "outputs": {"output_0": "a.0"}}))
    assert_equals_tvm(tmp_path / "p.yaml", "forms/retrained", tmp_path)


@parsers
def test_files_as_people_save_and_pack_them(tmp_path):
    model = copy_of("forms/model", tmp_path)
    text = (model / "graph.json").read_text().replace("\n", "\r\n")
    (model / "graph.json").unlink()
    (model / "Deploy.JSON").write_text("\ufeff" + text + "\r\n\r\n")
    (model / "lib.so").rename(model / "DEPLOY.SO")
    (model / "weights.params").rename(model / "gewichte-ü.bin")
    for litter in ("._Deploy.JSON", "README.md", "main.cc", "labels.json"):
        (model / litter).write_text("litter")
    assert_equals_tvm(model, "forms", tmp_path)
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(model, "./model")
    assert_equals_tvm(tmp_path / "model.tar.gz", "forms", tmp_path)


def test_inspect_lists_inputs_apart_from_weights():
    described = sluice_json("inspect", FORMS / "factory.so", "--kernels")
    assert described["inputs"] == [{"name": "data", "datatype": "FP32", "shape": [2, 64]}]
    assert [(output["name"], output["shape"]) for output in described["outputs"]] == [("output_0", [2, 8])]
    assert described["weight_bytes"] == 4 * (65 * 512 + 513 * 32 + 33 * 8)
    assert sum(described["stages"][0]["kernels"].values()) == 3


def test_inputs_may_be_named_like_weights(tmp_path):
    model = copy_of("division/model", tmp_path)
    with editing(model / "graph.json") as graph:
        graph["nodes"][1]["name"] = "p5"
    assert [spec["name"] for spec in sluice_json("inspect", model)["inputs"]] == ["x", "p5"]


@threads
@pytest.mark.parametrize("name", ["residual", "odd_outputs", "sorting", "barrier", "fp16"])
@pytest.mark.parametrize(
    "devices", [[], ["--device=cpu"], ["--device=cpu"] * 2], ids=["replicas", "threads", "both"]
)
def test_graphs_equal_tvm_on_any_threads(name, devices, tmp_path):
    assert_equals_tvm(FIXTURES / name / "model", name, tmp_path, *devices)


def test_doubles_round_to_halves(tmp_path):
    """Against NumPy: TVM's own helper returns the half in the wrong register, and so gives noise."""
    requests = FIXTURES / "narrowing/requests"
    expected = [{"output_0": request["x"].astype(np.float16)} for request in read_folder(requests)]
    assert_identical(answers_of(FIXTURES / "narrowing/model", requests, tmp_path), expected)


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_what_a_kernel_leaves_unwritten_shows_no_earlier_request(stages, tmp_path):
    sluice("partition", FIXTURES / "partial/model", "--stages", stages, "-o", tmp_path / "cut")
    (tmp_path / "requests").mkdir()
    np.savez(tmp_path / "requests/0.npz", x=np.arange(1000, 1032, dtype=np.int32).reshape(8, 4))
    np.savez(tmp_path / "requests/1.npz", x=np.full((8, 4), 5, np.int32))
    answers = answers_of(tmp_path / "cut", tmp_path / "requests", tmp_path, "--device", f"cpu:{CPUS[0]}")
    assert answers[1]["output_0"].tolist() == [6] + [1] * 31


def test_copy_nodes_and_flattened_calls(tmp_path):
    model = copy_of("barrier/model", tmp_path)
    with editing(model / "graph.json") as graph:
        kernel = graph["nodes"][1]
        copy = {**kernel, "name": "copy", "attrs": {**kernel["attrs"], "func_name": "__copy"}}
        kernel["attrs"]["flatten_data"] = "1"
        graph["nodes"] = [
            graph["nodes"][0],
            copy,
            {**kernel, "inputs": [[1, 0]]},
            {**copy, "inputs": [[2, 0]]},
        ]
        graph |= {"heads": [[3, 0]], "node_row_ptr": [0, 1, 2, 3, 4]}
        graph["attrs"] = {
            "dltype": ["list_str", ["float32"] * 4],
            "shape": ["list_shape", [[4096], [64, 64], [2, 2048], [4096]]],
            "storage_id": ["list_int", [0, 1, 2, 3]],
        }
    for stages in (1, 3):
        assert_equals_tvm(model, "barrier", tmp_path, "--stages", stages)


def test_params_that_tvm_0_8_linked_in(tmp_path):
    """That version answers for storage ids, through one function. This adds one to real kernels."""
    with tarfile.open(FORMS / "objects.tar") as archive:
        archive.extract("lib0.o", tmp_path, filter="data")
    graph = json.loads((FORMS / "model/graph.json").read_text())
    ids = graph["attrs"]["storage_id"][1] = [50 - old for old in graph["attrs"]["storage_id"][1]]
    cases = "".join(
        f"if (*id == {ids[node]}) {{ static const unsigned char w[] = {{{','.join(map(str, weights[name].tobytes()))}}}; *out = w; *code = 3; }}"
        for weights in [np.load(FORMS / "weights.npz")]
        for node in graph["arg_nodes"]
        if (name := graph["nodes"][node]["name"]) in weights
    )
    source = f'extern "C" int _lookup_linked_param(long* id, int*, int, const void** out, int* code, void*) {{ {cases} return 0; }}'
    (tmp_path / "params.cc").write_text(source)
    subprocess.run(
        [os.environ["CXX"], "-shared", "-fPIC", "lib0.o", "params.cc", "-o", "net.so"],
        cwd=tmp_path,
        check=True,
    )
    (tmp_path / "net.json").write_text(json.dumps(graph))
    assert_equals_tvm(tmp_path / "net.so", "forms", tmp_path)
    sluice("export", tmp_path / "net.so", "-o", tmp_path / "bundle")
    assert b"_lookup_linked_param" not in subprocess.check_output(
        [os.environ["CXX"].replace("g++", "nm"), "-D", tmp_path / "bundle/stage0/lib.so"]
    )
    assert_equals_tvm(tmp_path / "bundle", "forms", tmp_path)


@threads
@pytest.mark.usefixtures("real_crashes")
def test_a_daemon_outlives_its_files_and_a_failed_request(tmp_path):
    model = copy_of("division/model", tmp_path)
    requests = read_folder(FIXTURES / "division/requests")
    with Daemon(model, "--stages", 1, "--device", "cpu", "--name", "m") as daemon:
        for file in model.iterdir():
            file.write_bytes(b"")
        with pytest.raises(Exception, match="division by zero"):
            infer_all(daemon.address, "m", [requests[0] | {"y": np.full((64, 64), -1, np.int32)}])
        assert_identical(infer_all(daemon.address, "m", requests * 20), tvm_answers("division") * 20)


@needs_two_cpus
def test_replicas_share_their_weights(tmp_path):
    model = copy_of("barrier/model", tmp_path)
    table = np.ones(2**24, np.float32)
    np.savez(tmp_path / "big.npz", table=table)
    sluice("params", tmp_path / "big.npz", "-o", model / "weights.params")
    with editing(model / "graph.json") as graph:
        graph["nodes"].append({"op": "null", "name": "table", "inputs": []})
        graph |= {"arg_nodes": [0, 2], "node_row_ptr": [0, 1, 2, 3]}
        for key, value in {"dltype": "float32", "shape": [table.size], "storage_id": 2}.items():
            graph["attrs"][key][1].append(value)
    flags = ["--stages", 1, "--seconds", 0.05, *["--device=cpu"] * 8]
    peaks = [
        sluice_json("profile", m, *flags)["peak_memory_bytes"] for m in (FIXTURES / "barrier/model", model)
    ]
    assert 0.9 * table.nbytes < peaks[1] - peaks[0] < 1.3 * table.nbytes


@parsers
def test_params_convert_both_ways(tmp_path):
    expected = dict(np.load(FORMS / "weights.npz"))
    for source in ("model/weights.params", "factory.so"):
        listed = sluice_json("params", FORMS / source, "-o", tmp_path / "w.npz")["params"]
        assert {spec["name"]: tuple(spec["shape"]) for spec in listed} == {
            k: v.shape for k, v in expected.items()
        }
        assert_same(dict(np.load(tmp_path / "w.npz")), expected, tolerance=0)

    kinds = ["?", "u1", "i2", "u4", "i8", "f2", "f8"]
    extras = {f"extra {kind}": np.arange(6).reshape(2, 3).astype(kind) for kind in kinds}
    extras |= {"scalar": np.float32(2), "empty": np.zeros((0, 3), np.float32)}
    np.savez(tmp_path / "more.npz", **expected, **extras)
    model = copy_of("forms/model", tmp_path)
    sluice("params", tmp_path / "more.npz", "-o", model / "weights.params")
    assert_identical(run_in_tvm(model, FORMS / "requests"), tvm_answers("forms"))
    assert_equals_tvm(model, "forms", tmp_path)  # the extra names are ignored
    sluice("params", model / "weights.params", "-o", tmp_path / "back.npz")
    assert_identical([np.load(tmp_path / "back.npz")], [np.load(tmp_path / "more.npz")])

    np.savez(tmp_path / "text.npz", words=np.array(["a"]))
    assert "tensor 'words': TVM has no BYTES" in refusal(
        "params", tmp_path / "text.npz", "-o", tmp_path / "t"
    )
    assert not (tmp_path / "t").exists()
