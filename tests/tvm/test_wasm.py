"""TVM's wasm32 builds, against the answers of its native builds."""

import shutil
import subprocess

import numpy as np
import pytest

from service_support import post, restarts_of, write_config
from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import ROOT, Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES, read_folder
from support import floats, manifest, refusal, save, sluice
from tvm_support import answers_of, assert_identical, copy_of, editing, tvm_answers, write_pipeline

parsers, threads = pytest.mark.parsers, pytest.mark.threads

WASM = FIXTURES / "wasm"
TOOLS = ROOT / "build/env/bin"
LINK = [TOOLS / "wasm-ld", "--no-entry", "--allow-undefined"]


def assert_equals_native(source, model, folder, *flags):
    """The native kernels use other vector widths and fused multiplications, so they round otherwise."""
    answers = answers_of(source, WASM / model / "requests", folder, *flags)
    for answer, expected in zip(answers, tvm_answers(f"wasm/{model}"), strict=True):
        assert_same(answer, expected, 1e-5)
    return answers


def link(folder, *flags):
    subprocess.run([*LINK, *flags, folder / "graph.o", "-o", folder / "graph.wasm"], check=True)
    return folder / "graph.wasm"


@pytest.mark.parametrize("route", ["llvm", "c"])
@pytest.mark.parametrize("model", ["residual", pytest.param("pooling", marks=parsers)])
def test_whole_and_in_three_stages(model, route, tmp_path):
    whole = assert_equals_native(WASM / model / route, model, tmp_path)
    stages = assert_equals_native(WASM / model / route, model, tmp_path, "--stages", 3)
    assert_identical(stages, whole)


@pytest.mark.parametrize("model", ["odd_outputs", pytest.param("sorting", marks=parsers)])
def test_corners_of_the_graph(model, tmp_path):
    assert_equals_native(WASM / model / "llvm", model, tmp_path)


def test_each_form_of_a_build(tmp_path):
    build = copy_of("wasm/residual/llvm", tmp_path)
    assert_equals_native(build / "graph.o", "residual", tmp_path)
    archiver = TOOLS / "x86_64-conda-linux-gnu-ar"
    subprocess.run([archiver, "rc", build / "libgraph_wasm32.a", build / "graph.o"], check=True)
    assert_equals_native(build / "libgraph_wasm32.a", "residual", tmp_path)
    assert_equals_native(build, "residual", tmp_path)
    kernels = sluice_json("inspect", build, "--kernels")["stages"][0]["kernels"]
    module = link(build, "--export-table", *(f"--export={name}" for name in kernels))
    assert_equals_native(module, "residual", tmp_path)
    assert_equals_native(shutil.make_archive(tmp_path / "build", "gztar", build), "residual", tmp_path)


def test_a_bundle_holds_the_linked_module(tmp_path):
    sluice("export", WASM / "pooling/llvm", "--stages", 3, "-o", tmp_path / "bundle")
    files = [tmp_path / "bundle" / stage["lib"] for stage in manifest(tmp_path / "bundle")["stages"].values()]
    assert [file.read_bytes()[:4] for file in files] == 3 * [b"\0asm"]
    assert {stage["engine"] for stage in sluice_json("inspect", tmp_path / "bundle")["stages"]} == {"wasm"}
    assert_equals_native(tmp_path / "bundle", "pooling", tmp_path)
    assert "is WebAssembly" in refusal("export", tmp_path / "bundle", "--format=tvm", "-o", tmp_path / "tvm")


@threads
def test_served_between_other_stages(tmp_path):
    save("g (float[1,3,16,16] x) => (float[1,3,16,16] y) { y = Neg(x) }", tmp_path / "negate.onnx")
    stages = {
        "negate": {"model": "negate.onnx", "inputs": {"x": "input.data"}},
        "net": {"model": str(WASM / "residual/llvm"), "inputs": {"data": "negate.y"}},
    }
    requests = [{"data": -request["data"]} for request in read_folder(WASM / "residual/requests")]
    with Daemon(write_pipeline(tmp_path, stages, output_0="net.0"), "--name=m") as daemon:
        answers = infer_all(daemon.address, "m", 20 * requests)
    for answer, expected in zip(answers, 20 * tvm_answers("wasm/residual"), strict=True):
        assert_same(answer, expected, 1e-5)


def serve(folder, source, **keys):
    return Daemon("--config", write_config(folder, {"m": {"source": source, "devices": ["cpu:0"]} | keys}))


@threads
def test_a_trap_fails_its_request_alone(tmp_path):
    request, expected = read_folder(WASM / "division/requests")[0], tvm_answers("wasm/division")[0]
    with serve(tmp_path, WASM / "division/llvm") as daemon:
        status, reply = post(daemon, "m", request | {"y": np.full_like(request["y"], -1)})
        assert (status, reply["error"].endswith("integer divide by zero")) == (400, True), reply
        assert_identical(infer_all(daemon.address, "m", [request]), [expected])
        assert restarts_of(daemon, "m") == 0


def stray_request(to=0, back=0):
    return {"x": floats(16), "to": np.int32([[to]]), "back": np.int32([back]), "v": np.float32([1000])}


def test_a_trap_is_an_error_without_a_worker_too(tmp_path):
    np.savez(tmp_path / "far.npz", **stray_request(back=1 << 28))
    assert "out of bounds memory access" in refusal("run", WASM / "stray", "--input", tmp_path / "far.npz")


@pytest.mark.parametrize(
    ("limit", "status"), [pytest.param("timeout", 504, marks=threads), ("stuck_after", 500)]
)
def test_a_kernel_that_never_ends_is_interrupted(limit, status, tmp_path):
    request, expected = read_folder(WASM / "regions/requests")[0], tvm_answers("wasm/regions")[0]
    endless = request | {"corners": np.array([[0, 0, 1e8, 1e8]], np.float32)}
    with serve(tmp_path, WASM / "regions/llvm", **({"stuck_after": "1s"} if status == 500 else {})) as daemon:
        assert post(daemon, "m", endless, **({"timeout": 300_000} if status == 504 else {}))[0] == status
        assert_same(infer_all(daemon.address, "m", [request])[0], expected, 1e-5)
        assert restarts_of(daemon, "m") == 0


def test_no_request_can_read_what_another_left(tmp_path):
    requests = [stray_request(to=1000, back=1000), stray_request(back=1000)]
    with serve(tmp_path, WASM / "stray") as daemon:
        assert [answer["output_0"][0] for answer in infer_all(daemon.address, "m", requests, 1)] == [1000, 0]


def test_no_request_can_change_the_weights_for_another(tmp_path):
    """They lie a page before the other tensors."""
    strays = [stray_request(to=-1024 - 16 * i) for i in range(1, 32)]
    with serve(tmp_path, WASM / "stray") as daemon:
        before, *during, after = infer_all(
            daemon.address, "m", [stray_request(), *strays, stray_request()], 1
        )
    assert any(answer["output_1"].max() > 900 for answer in during)
    assert_identical([after], [before])


@parsers
@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--export-dynamic"], "link it with --export-table"),
        (["--export-all", "--export-table", "--import-memory"], "without --import-memory"),
        (["--export-table"], "linked with --export-all"),
        (["--export-all", "--export-table", "--no-growable-memory"], "without --max-memory"),
    ],
)
def test_a_module_that_was_linked_otherwise_gets_advice(flags, advice, tmp_path):
    assert advice in refusal("check", link(copy_of("wasm/residual/llvm", tmp_path), *flags))


@parsers
def test_damaged_and_unfit_builds_are_refused(tmp_path):
    assert '"system-lib": True' in refusal("check", WASM / "no_system_lib")
    build = copy_of("wasm/pooling/llvm", tmp_path)
    module = link(build, "--export-all", "--export-table")
    whole = module.read_bytes()
    for damaged, words in [
        (whole[: len(whole) // 2], "truncated or damaged"),
        ((WASM / "pooling/model/lib.so").read_bytes(), "not a WebAssembly module"),
        (whole.replace(b"\x03env\x04expf", b"\x03env\x04open"), "it imports 'open'"),
        (whole.replace(b"\x03env\x04expf", b"\x03env\x04powf"), "wasmtime refuses it"),
    ]:
        module.write_bytes(damaged)
        message = refusal("check", build)
        assert words in message
        assert str(build) in message
    module.write_bytes(whole)
    with editing(build / "graph.json") as graph:
        graph["attrs"]["shape"][1][0] = [1, 1, 8, 32]
    assert "shape[2]" in refusal("check", build)
