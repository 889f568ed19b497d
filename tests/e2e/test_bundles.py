"""Bundles, and the external data that they and their sources use."""

import hashlib
import itertools
import json
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import ROOT, SLUICE, Daemon, sluice_json
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import (
    CPUS,
    example_request,
    floats,
    manifest,
    parse,
    refusal,
    run,
    run_bundle_in_plain_onnxruntime,
    save,
    sluice,
)

X = {"x": floats(2, 64)}
EXTERNAL = {
    "save_as_external_data": True,
    "location": "weights.bin",
    "size_threshold": 0,
    "convert_attribute": True,
}


def two_layers(seed=0):
    return parse(
        "g (float[N,64] x) => (float[N,32] y) { a = MatMul(x, v) b = Tanh(a) y = MatMul(b, w) }",
        weights={"v": floats(64, 64, seed=seed), "w": floats(64, 32, seed=seed)},
    )


@pytest.fixture
def model(tmp_path):
    return save(two_layers(), tmp_path / "model.onnx")


@pytest.fixture
def bundle(model, tmp_path):
    sluice("partition", model, "--cut", "b", "-o", tmp_path / "bundle")
    return tmp_path / "bundle"


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_layout(bundle):
    files, described = files_in(bundle), manifest(bundle)
    del files["pipeline.yaml"]
    assert set(files) == {f"stage{i}/{name}" for i in (0, 1) for name in ("lib.onnx", "graph.json", "params")}
    assert described["format"] == 1
    assert described["checksums"] == {
        name: "sha256:" + hashlib.sha256(data).hexdigest() for name, data in files.items()
    }
    assert files["stage0/params"] == floats(64, 64).tobytes()
    assert files["stage1/params"] == floats(64, 32).tobytes()
    assert json.loads(files["stage1/graph.json"])["inputs"] == [
        {"name": "b", "datatype": "FP32", "shape": [-1, 64]}
    ]


def test_a_bundle_moves_and_exports_again(bundle, model, tmp_path):
    expected = Reference(model)(X)
    model.unlink()
    moved = bundle.rename(tmp_path / "a new: name é")
    assert_same(run(moved, X, tmp_path), expected)
    assert_same(run(moved / "pipeline.yaml", X, tmp_path), expected)
    before = files_in(moved)
    sluice("export", moved, "-o", moved)
    assert files_in(moved) == before


def test_a_bundle_from_a_larger_machine_is_placed_anew(bundle, model, tmp_path):
    file = bundle / "pipeline.yaml"
    file.write_text(file.read_text().replace(f"cpu:{CPUS[0]}", "cpu:8000"))
    assert "placing its stages anew" in sluice("check", bundle).stderr
    assert_same(run(bundle, X, tmp_path), Reference(model)(X))


def test_export_keeps_a_pipeline_or_a_whole_model(model, tmp_path):
    sluice("export", EXAMPLE, "-o", tmp_path / "example")
    assert list(manifest(tmp_path / "example")["stages"]) == ["first", "second", "third"]
    request = example_request()
    assert_same(run_bundle_in_plain_onnxruntime(tmp_path / "example", request), example_answer(request))
    assert len(sluice_json("export", model, "-o", tmp_path / "whole")["stages"]) == 1
    assert_same(run(tmp_path / "whole", X, tmp_path), Reference(model)(X))


def test_format_1_still_opens(tmp_path):
    """tests/data/format-1 stands for what users have stored. Never write it again."""
    x = np.linspace(-1, 1, 32, dtype=np.float32).reshape(2, 16)
    weights = np.cos(np.arange(256, dtype=np.float32)).reshape(16, 16)
    assert_same(run(ROOT / "tests/data/format-1", {"x": x}, tmp_path), {"y": np.tanh(x @ weights) + x})


@pytest.mark.parsers
def test_awkward_tensor_names_survive(tmp_path):
    names = ["0", "a: b #c", "null", '"q"\\', "x.y/z", "é\n", "true"]
    nodes = [helper.make_node("Sin", [a], [b]) for a, b in itertools.pairwise(names)]
    declare = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3]) for name in (names[0], names[-1])
    ]
    proto = parse("g () => () {}")
    proto.graph.CopyFrom(helper.make_graph(nodes, "g", declare[:1], declare[1:]))
    model, request = save(proto, tmp_path / "model.onnx"), {"0": floats(3)}
    sluice("partition", model, "--stages", len(nodes), "-o", tmp_path / "bundle")
    assert_same(run(tmp_path / "bundle", request, tmp_path), Reference(model)(request))
    assert_same(run_bundle_in_plain_onnxruntime(tmp_path / "bundle", request), Reference(model)(request))


@pytest.mark.parsers
@pytest.mark.parametrize("name", ["stage1/params", "stage0/lib.onnx", "stage0/graph.json"])
def test_damage_is_found(bundle, name):
    data = bytearray((bundle / name).read_bytes())
    data[-1] ^= 1
    (bundle / name).write_bytes(data)
    assert f"'{name}' does not match its checksum" in refusal("check", bundle)
    (bundle / name).unlink()
    assert f"{name}: No such file" in refusal("check", bundle)


def test_only_a_bundle_is_ever_replaced(bundle, model):
    (bundle / "notes.txt").write_text("mine")
    before = files_in(bundle)
    assert "holds 'notes.txt'" in refusal("export", model, "-o", bundle)
    assert "is not a folder" in refusal("export", model, "-o", bundle / "notes.txt")
    assert files_in(bundle) == before


def test_a_failed_write_leaves_the_old_bundle(bundle, tmp_path):
    before = files_in(tmp_path)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    assert "cannot write" in sluice("export", bundle, "-o", bundle, code=1, preexec_fn=limit_file_size).stderr
    assert files_in(tmp_path) == before


def test_an_interrupt_leaves_no_temporary_files(model, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    with subprocess.Popen(
        [SLUICE, "profile", model, "--stages=1", "--seconds=600"], stderr=subprocess.PIPE
    ) as process:
        process.stderr.readline()
        assert any((tmp_path / "tmp").iterdir())
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert not any((tmp_path / "tmp").iterdir())


def test_replacing_a_served_bundle_does_not_touch_the_daemon(tmp_path):
    def write(seed):
        proto = parse(
            "g (float[N,64] x) => (float[64,64] y) { y = Add(x, w) }",
            weights={"w": floats(64, 64, seed=seed)},
        )
        sluice("export", save(proto, tmp_path / "model.onnx"), "-o", tmp_path / "bundle")

    write(0)
    with Daemon(tmp_path / "bundle") as daemon:
        write(1)
        assert_same(
            infer_all(daemon.address, "bundle", [{"x": floats(1, 64)}])[0],
            {"y": floats(1, 64) + floats(64, 64)},
        )


def test_external_data_in_attributes_and_bodies(tmp_path):
    proto = parse("""g (float[N,64] x) => (float[N,64] y) {
        k = Constant<value_float=0.0>()  a = MatMul(x, k)  b = Tanh(a)  s = ReduceSum<keepdims=0>(b)  c = Less(s, s)
        y = If(c) <then_branch = t () => (float[N,64] p) { p = Neg(b) },
                   else_branch = e () => (float[N,64] q) { q = MatMul(b, inner) }> }""")
    proto.graph.node[0].attribute[0].CopyFrom(
        helper.make_attribute("value", numpy_helper.from_array(floats(64, 64)))
    )
    proto.graph.node[-1].attribute[1].g.initializer.append(
        numpy_helper.from_array(floats(64, 64, seed=1), "inner")
    )
    model = save(proto, tmp_path / "source/model.onnx", **EXTERNAL)
    sluice("export", model, "-o", tmp_path / "whole")
    sluice("partition", model, "--stages", 2, "-o", tmp_path / "cut")
    shutil.rmtree(model.parent)
    expected = {"y": np.tanh(X["x"] @ floats(64, 64)) @ floats(64, 64, seed=1)}
    for bundle in (tmp_path / "whole", tmp_path / "cut"):
        assert_same(run(bundle, X, tmp_path), expected)
        assert_same(run_bundle_in_plain_onnxruntime(bundle, X), expected)


def test_a_hugging_face_cache(model, tmp_path):
    snapshot = save(two_layers(), tmp_path / "repo/snapshots/abc/onnx/model.onnx", **EXTERNAL).parent
    (tmp_path / "repo/blobs").mkdir()
    for name, blob in [("model.onnx", "1f2e"), ("weights.bin", "9a8b")]:
        (snapshot / name).rename(tmp_path / "repo/blobs" / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    sluice("partition", snapshot / "model.onnx", "--stages", 2, "-o", tmp_path / "bundle")
    assert_same(run(snapshot / "model.onnx", X, tmp_path), Reference(model)(X))
    shutil.rmtree(tmp_path / "repo")
    assert_same(run(tmp_path / "bundle", X, tmp_path), Reference(model)(X))


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "../outside.bin", "outside the model's folder"),
        ("location", "{folder}/outside.bin", "outside the model's folder"),
        ("location", "link.bin", "is a link to"),
        ("location", "missing.bin", "No such file"),
        ("location", ".", "not a regular file"),
        ("offset", "20000", "the file is truncated"),
        ("offset", str(2**64 - 1), "the file is truncated"),
        ("offset", "-1", "not a number"),
        ("length", "12", "its shape needs 16384"),
    ],
)
def test_bad_external_data_is_refused(key, value, message, tmp_path):
    model = save(two_layers(), tmp_path / "source/model.onnx", **EXTERNAL)
    shutil.copy(model.with_name("weights.bin"), tmp_path / "outside.bin")
    model.with_name("link.bin").symlink_to("../outside.bin")
    proto = onnx.load(model, load_external_data=False)
    next(
        entry for entry in proto.graph.initializer[0].external_data if entry.key == key
    ).value = value.format(folder=tmp_path)
    model.write_bytes(proto.SerializeToString())
    error = refusal("inspect", model)
    assert "model.onnx: tensor 'v'" in error
    assert message in error


def test_a_model_past_2_gb(tmp_path):
    rows, width = 300_000, 1024
    size = rows * width * 4
    ids = np.array([0, 1, rows - 1])
    proto = parse(f"""g (int64[N] ids) => (float[N,{width}] y) {{
        a = Gather(first, ids)  b = Tanh(a)  c = Gather(second, ids)  y = Add(b, c) }}""")
    with (tmp_path / "weights.bin").open("wb") as file:  # sparse: only the rows that are looked up hold data
        for table, name in enumerate(["first", "second"]):
            tensor = proto.graph.initializer.add(
                name=name, dims=[rows, width], data_type=onnx.TensorProto.FLOAT
            )
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in [("location", "weights.bin"), ("offset", table * size), ("length", size)]:
                tensor.external_data.add(key=key, value=str(value))
            for row, values in zip(ids, floats(3, width, seed=table), strict=True):
                file.seek(table * size + int(row) * width * 4)
                file.write(values.tobytes())
    result = sluice_json(
        "partition", save(proto, tmp_path / "model.onnx"), "--stages", 2, "-o", tmp_path / "bundle"
    )
    assert result["weight_bytes"] == 2 * size > 2**31
    expected = np.tanh(floats(3, width)) + floats(3, width, seed=1)
    assert_same(run(tmp_path / "bundle", {"ids": ids}, tmp_path), {"y": expected})
