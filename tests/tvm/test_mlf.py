"""Model Library Format archives, against the answers of TVM's native builds."""

import json
import shutil

import numpy as np
import pytest

from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES, read_folder
from support import floats, needs_two_cpus, refusal, run, sluice
from tvm_support import answers_of, assert_identical, editing, tvm_answers, write_pipeline

parsers, threads = pytest.mark.parsers, pytest.mark.threads

MICRO = FIXTURES / "micro"


def assert_equals_native(source, model, folder, *flags):
    """Kernels in C round otherwise."""
    answers = answers_of(source, MICRO / model / "requests", folder, *flags)
    for answer, expected in zip(answers, tvm_answers(f"micro/{model}"), strict=True):
        assert_same(answer, expected, 0 if "llvm" in str(source) else 1e-5)
    return answers


def unpacked(archive, folder):
    shutil.unpack_archive(MICRO / archive, folder / "unpacked", filter="data")
    return folder / "unpacked"


def shapes_of(source, *flags):
    described = sluice_json("inspect", source, *flags)
    return {tensor["name"]: tensor["shape"] for tensor in described["inputs"] + described["outputs"]}


@pytest.mark.parametrize("kind", ["graph_c", "graph_llvm"])
@pytest.mark.parametrize("model", ["residual", "pooling"])
def test_a_graph_whole_and_in_three_stages(model, kind, tmp_path):
    whole = assert_equals_native(MICRO / model / f"{kind}.tar", model, tmp_path)
    sluice("export", MICRO / model / f"{kind}.tar", "--stages", 3, "-o", tmp_path / "bundle")
    assert_identical(answers_of(tmp_path / "bundle", MICRO / model / "requests", tmp_path), whole)


@pytest.mark.parametrize("kind", ["aot_c", "aot_packed_c", "aot_llvm"])
@pytest.mark.parametrize("model", ["residual", "pooling", pytest.param("several_tensors", marks=parsers)])
def test_aot_is_one_stage(model, kind, tmp_path):
    assert_equals_native(MICRO / model / f"{kind}.tar", model, tmp_path)


def test_unpacked_kernels_behind_the_packed_interface(tmp_path):
    assert_equals_native(MICRO / "several_tensors/aot_unpacked_c.tar", "several_tensors", tmp_path)


def test_relay_text_without_the_types_of_its_results(tmp_path):
    folder = unpacked("several_tensors/aot_packed_c.tar", tmp_path)
    text = (folder / "src/default.relay").read_text()
    (folder / "src/default.relay").write_text(text[: text.index(" -> ")] + " {\n}")
    answers = answers_of(folder, MICRO / "several_tensors/requests", tmp_path)
    for answer, expected in zip(answers, tvm_answers("micro/several_tensors"), strict=True):
        assert_same(answer, {name: tensor.ravel() for name, tensor in expected.items()}, 1e-5)


@pytest.mark.parametrize("kind", ["aot_c", "aot_llvm"])
def test_aot_shows_nothing_of_an_earlier_request(kind):
    sizes = {"small": 8, "large": 512}
    plain = {name: np.full(size, 5, np.int32) for name, size in sizes.items()}
    secret = {name: np.arange(size, dtype=np.int32) + 10**6 for name, size in sizes.items()}
    with Daemon(MICRO / f"distinct/{kind}.tar", "--name=m", "--stages=1", "--device=cpu:0") as daemon:
        _, after = infer_all(daemon.address, "m", [secret, plain], 1)
    assert [output[0] for output in after.values()] == [6, 6, -5]
    assert not any(np.isin(abs(output), secret["large"]).any() for output in after.values())


def test_a_bundle_of_aot_needs_no_compiler(tmp_path):
    sluice("export", MICRO / "pooling/aot_c.tar", "-o", tmp_path / "bundle")
    sluice("check", tmp_path / "bundle", env={"PATH": ""})
    assert_equals_native(tmp_path / "bundle", "pooling", tmp_path)
    assert "2 stages" in refusal(
        "export", tmp_path / "bundle", "--stages", 2, "-o", tmp_path / "cut", code=None
    )


@threads
@needs_two_cpus
def test_replicas_of_aot_do_not_share_its_workspace(tmp_path):
    requests = [{"data": floats(1, 3, 16, 16, seed=seed)} for seed in range(200)]
    with Daemon(
        MICRO / "residual/aot_c.tar", "--name=m", "--stages=1", "--device=cpu:0", "--device=cpu:1"
    ) as daemon:
        assert_identical(
            infer_all(daemon.address, "m", requests, 8), infer_all(daemon.address, "m", requests, 1)
        )


@parsers
def test_without_its_relay_text_aot_has_the_shapes_that_the_user_gives(tmp_path):
    folder = unpacked("pooling/aot_c.tar", tmp_path)
    shutil.rmtree(folder / "src")
    assert shapes_of(folder) == {"data": [256], "output_0": [10]}
    flags = ["--shape", "data=1x1x16x16", "--shape", "output_0=1x10"]
    assert_equals_native(folder, "pooling", tmp_path, *flags)
    sluice("partition", folder, *flags, "-o", tmp_path / "bundle")
    assert shapes_of(tmp_path / "bundle") == {"data": [1, 1, 16, 16], "output_0": [1, 10]}
    assert "'data' has 256 elements" in refusal("inspect", folder, "--shape", "data=1x16")
    assert "did you mean 'data'" in refusal("inspect", folder, "--shape", "dada=256")
    (tmp_path / "d.yaml").write_text("models: {m: {source: unpacked, shapes: {data: 16x16}}}")
    image = read_folder(MICRO / "pooling/requests")[0]["data"]
    with Daemon("--config", tmp_path / "d.yaml") as daemon:
        (answer,) = infer_all(daemon.address, "m", [{"data": image[0, 0]}])
    np.testing.assert_allclose(answer["output_0"], tvm_answers("micro/pooling")[0]["output_0"][0], atol=1e-5)


def test_a_stage_chooses_among_several_models(tmp_path):
    assert "a stage's `model_name`" in refusal("check", MICRO / "two_models.tar")
    stage = {"model": str(MICRO / "two_models.tar"), "inputs": {"data": "input.data"}}
    for module, model in (("first", "residual"), ("second", "pooling")):
        pipeline = write_pipeline(tmp_path, {"a": stage | {"model_name": module}}, output_0="a.0")
        assert_equals_native(pipeline, model, tmp_path)
    stage |= {"model_name": "second", "shapes": {"data": "256", "output_0": [2, 5]}}
    assert run(write_pipeline(tmp_path, {"a": stage}, y="a.0"), {"data": floats(256)}, tmp_path)[
        "y"
    ].shape == (2, 5)
    assert "'second'" in refusal(
        "check", write_pipeline(tmp_path, {"a": stage | {"model_name": "secnd"}}, y="a.0")
    )


@parsers
@pytest.mark.parametrize("kind", ["graph_c", "aot_c"])
def test_version_5_packed_again_inside_a_folder(kind, tmp_path):
    folder = unpacked(f"pooling/{kind}.tar", tmp_path)
    metadata = json.loads((folder / "metadata.json").read_text())["modules"]["default"]
    metadata |= {"version": 5, "target": {"1": "c"}, "memory": {"functions": {"main": [{"device": 1}]}}}
    (folder / "metadata.json").write_text("\ufeff" + json.dumps(metadata, indent=2), newline="\r\n")
    (folder / "src/default.relay").rename(folder / "src/relay.txt")
    for graph in folder.glob("executor-config/graph/*"):
        graph.rename(graph.with_name("graph.json"))
    (folder / "runtime").mkdir()
    (folder / "runtime/crt.c").write_text("#error it is not the model")
    assert_equals_native(
        shutil.make_archive(tmp_path / "old", "gztar", tmp_path, "unpacked"), "pooling", tmp_path
    )


@parsers
def test_what_cannot_run_here_is_refused_with_advice(tmp_path):
    message = refusal("check", MICRO / "cortex_m4.tar")
    assert all(words in message for words in ("cortex_m4.tar", "own processor", "for the target `c`")), (
        message
    )

    folder = unpacked("pooling/aot_c.tar", tmp_path)
    header = folder / "codegen/host/include/tvmgen_default.h"
    header.write_text(header.read_text().replace("* outputs\n", "* outputs,\n  struct pools* pools\n"))
    assert "workspace pools" in refusal("check", folder)
    with editing(folder / "metadata.json") as metadata:
        metadata["modules"]["default"]["model_name"] = "x(); int y"
    assert "model_name must be a C identifier" in refusal("check", folder)
    with editing(folder / "metadata.json") as metadata:
        metadata["modules"]["default"]["style"] = "operator"
    assert "single operators and no model" in refusal("check", folder)
