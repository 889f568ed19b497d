"""Models and settings as people really have them, and what Sluice leaves on the disk."""

import os
import stat
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

from service_support import eventually, post, save_adder, status_of, write_config
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import SLUICE, Daemon, sluice_json
from support import CPUS, floats, parse, refusal, run, save, save_layers, sluice


@pytest.mark.parsers
def test_an_ort_file_runs_and_can_be_cut(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.ort"), 3
    onnxruntime.InferenceSession(save_layers(tmp_path / "m.onnx", 4), options)
    request = {"t0": floats(2, 256)}
    for flags in ([], ["--cut=t2"]):
        assert_same(
            run(tmp_path / "m.ort", request, tmp_path, *flags), Reference(tmp_path / "m.ort")(request)
        )
    (tmp_path / "m.ort").write_bytes((tmp_path / "m.ort").read_bytes()[:1000])
    assert "m.ort: ONNX Runtime cannot load" in refusal("check", tmp_path / "m.ort")


@pytest.mark.parametrize("weight", ["", "<float c = {7}>"])
def test_of_constants_with_one_name_the_last_counts(weight, tmp_path):
    body = "c = Constant<value_float=12.0>() c = Constant<value_float=2.0>() y = Mul(x, c)"
    model = save(f"g (float[2] x) => (float[2] y) {weight} {{ {body} }}", tmp_path / "m.onnx")
    assert_same(run(model, {"x": floats(2)}, tmp_path), Reference(model)({"x": floats(2)}))


def test_the_newest_opset(tmp_path):
    model = parse(
        "g (float[2] x) => (float[2] y) { y = Neg(x) }", onnx.IR_VERSION, onnx.defs.onnx_opset_version()
    )
    assert_same(run(save(model, tmp_path / "m.onnx"), {"x": floats(2)}, tmp_path), {"y": -floats(2)})


def test_strings_are_normalised_without_a_locale_of_the_hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    model = save(
        'g (string[N] x) => (string[M] y) { y = StringNormalizer<case_change_action="LOWER">(x) }',
        tmp_path / "m.onnx",
    )
    assert run(model, {"x": np.array(["ÄB", "Ω"])}, tmp_path)["y"].tolist() == ["äb", "ω"]


def test_a_classifier_is_served_with_its_probabilities(tmp_path):
    graph = """g (float[N,2] x) => (int64[N] label, seq(map(int64, float)) chances) {
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_ints=[4,7], coefficients=[1.0,2.0,-1.0,0.5], intercepts=[0.0,0.0], post_transform="SOFTMAX">(x)
        chances = ai.onnx.ml.ZipMap<classlabels_int64s=[4,7]>(scores) }"""
    model = parse(graph)
    model.graph.output[1].type.sequence_type.elem_type.map_type.value_type.tensor_type.ClearField("shape")
    save(model, tmp_path / "m.onnx")
    expected = Reference(tmp_path / "m.onnx")({"x": floats(3, 2)})
    with Daemon("--config", write_config(tmp_path, {"m": {"source": "m.onnx", "max_batch": 4}})) as daemon:
        label, chances = post(daemon, "m", {"x": floats(3, 2)})[1]["outputs"]
        assert status_of(daemon, "m")["max_batch"] == 4
    assert (label["data"], chances["shape"]) == (expected["label"].tolist(), [3, 2])
    np.testing.assert_allclose(
        chances["data"], [row[key] for row in expected["chances"] for key in (4, 7)], 1e-6
    )


@pytest.mark.parsers
def test_merge_keys_a_home_folder_and_a_shape_as_a_list(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(save_adder(1, tmp_path / "home/add.onnx").parent))
    (tmp_path / "d.yaml").write_text("""models:
      a: &a {source: ~/add.onnx, shapes: {x: [2, 4]}, max_batch: 1_0, stages: 1}
      b: {<<: *a}
      c: {max_batch: 3, <<: [{max_batch: 5}, *a]}""")
    with Daemon("--config", tmp_path / "d.yaml") as daemon:
        assert [model["max_batch"] for model in status_of(daemon)["models"]] == [10, 10, 3]


def test_a_file_whose_name_cannot_name_a_model(tmp_path):
    with Daemon(save_adder(1, tmp_path / "model (1).onnx"), "--stages=1") as daemon:
        assert post(daemon, "model_1", {"x": floats(1, 4)})[0] == 200


def test_a_cut_inside_a_branch(tmp_path):
    graph = """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] u) { inner = Sin(x) u = Neg(inner) }, else_branch = b () => (float[2] v) { v = Neg(x) }> }"""
    assert "inside the If node that writes 'y'" in refusal(
        "export", save(graph, tmp_path / "m.onnx"), "--cut=inner", "-o", tmp_path / "b"
    )


def test_a_cut_keeps_a_fixed_size(tmp_path):
    graph = """g (float[N,L,8] x) => (float[N,L,?] y) <int64[2] wide = {-1, 8}, int64[1] rest = {-1}> {
        f = Reshape(x, wide)  m = MatMul(f, w)  s = Shape<end=2>(x)  t = Concat<axis=0>(s, rest)  r = Reshape(m, t)  h = Sin(r)  y = Cos(h) }"""
    model = save(parse(graph, weights={"w": floats(8, 768)}), tmp_path / "m.onnx")
    assert sluice_json("inspect", model, "--cut=h")["stages"][1]["inputs"][0]["shape"] == [-1, -1, 768]


def test_a_bundle_keeps_its_sample_for_the_whole_and_for_each_stage(tmp_path):
    graph = """g (int64[N] i) => (float[N] y) <int64 hundred = {100}, float[2] table = {3, 4}> {
        j = Neg(i)  k = Add(j, hundred)  y = Gather(table, k) }"""
    np.savez(tmp_path / "real.npz", i=np.array([100, 99, 100]))
    sluice(
        "export",
        save(graph, tmp_path / "m.onnx"),
        "--cut=j",
        "--input",
        tmp_path / "real.npz",
        "-o",
        tmp_path / "first",
    )
    sluice("export", tmp_path / "first", "-o", tmp_path / "b")
    assert sluice_json("profile", tmp_path / "b", "--seconds=0.01")["inputs"] == [
        {"name": "i", "shape": [3], "made_up": False}
    ]
    (tmp_path / "b/sample.npz").unlink()  # a stage's host has only its own folder
    with (tmp_path / "log").open("w") as log, Daemon(tmp_path / "b", "--stage=stage1", log=log):
        pass
    assert (tmp_path / "log").read_text() == ""


def test_an_image_without_a_batch_is_measured_whole_and_the_report_says_so(tmp_path):
    model = save("g (float[h,w,3] x) => (float[h,w,3] y) { y = Neg(x) }", tmp_path / "m.onnx")
    assert "x [224, 224, 3] (made up)" in sluice("profile", model, "--stages=1", "--seconds=0.01").stdout


def test_seventeen_models_all_find_their_plans_cached(tmp_path):
    models = {
        f"m{i}": {
            "source": save_adder(i, tmp_path / f"{i}.onnx"),
            "stages": None,
            "devices": [f"cpu:{CPUS[0]}"],
        }
        for i in range(17)
    }
    for expected in (0, 17):
        with Daemon("--config", write_config(tmp_path, models, cache="cache")) as daemon:
            assert sum("(cached)" in model["plan"] for model in status_of(daemon)["models"]) == expected


def test_what_a_killed_process_leaves_is_removed_by_the_next_and_a_live_ones_is_not(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    model = save_layers(tmp_path / "m.onnx")
    with subprocess.Popen([SLUICE, "profile", model, "--seconds=600", "--stages=1", "--quiet"]) as doomed:
        try:
            (folder,) = eventually(lambda: list(tmp_path.glob("tmp/*/.lock")))
            sluice("check", model)
            assert folder.exists()
        finally:
            doomed.kill()
    sluice("check", model)
    assert list((tmp_path / "tmp").iterdir()) == []


def test_what_is_replaced_keeps_its_mode(tmp_path):
    model = save_adder(1, tmp_path / "m.onnx")
    sluice("export", model, "-o", tmp_path / "b")
    (tmp_path / "answer.npz").touch()
    modes = {tmp_path / "b": 0o700, tmp_path / "b/stage0/params": 0o640, tmp_path / "answer.npz": 0o600}
    for path, mode in modes.items():
        path.chmod(mode)
    sluice("export", model, "-o", tmp_path / "b")
    run(model, {"x": floats(1, 4)}, tmp_path)
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount")
def test_an_export_into_a_mount_point(tmp_path):
    model = save_adder(1, tmp_path / "m.onnx")
    for folder in ("real", "out"):
        (tmp_path / folder).mkdir()
    export = f"{SLUICE} export {model} -o out"
    subprocess.run(
        ["unshare", "--mount", "sh", "-ec", f"mount --bind real out; {export} --cut=a; {export}"],
        cwd=tmp_path,
        check=True,
    )
    assert sorted(path.name for path in (tmp_path / "real").iterdir()) == ["pipeline.yaml", "stage0"]
    assert_same(run(tmp_path / "real", {"x": floats(1, 4)}, tmp_path), {"y": floats(1, 4) + 1})


def test_an_export_removes_nothing_that_it_did_not_write(tmp_path):
    model = save_adder(1, tmp_path / "m.onnx")
    sluice("export", model, "-o", tmp_path / "project/bundle")
    assert "no part of" in refusal("export", model, "--format=kubernetes", "-o", tmp_path / "project")
    (tmp_path / "project/bundle/.sluice-token").touch()
    assert ".sluice-token" in refusal("export", model, "-o", tmp_path / "project/bundle")


def test_a_kubernetes_export_follows_its_base_and_never_discards_edits(tmp_path):
    def images(*flags):
        sluice(*export, *flags)
        return [
            line for line in (tmp_path / "k/kubernetes.yaml").read_text().splitlines() if "image:" in line
        ]

    export = ["export", save_adder(1, tmp_path / "m.onnx"), "--format=kubernetes", "-o", tmp_path / "k"]
    assert images() == images()
    assert set(images()).isdisjoint(images("--base-image=team/sluice:next"))
    with (tmp_path / "k/kubernetes.yaml").open("a") as file:
        file.write("# mine\n")
    assert "kubernetes.yaml may hold edits" in refusal(*export)
    assert "# mine" in (tmp_path / "k/kubernetes.yaml").read_text()
