"""Bad TVM files get an error at load that names the cause."""

import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

from sluice_tools.real_tvm import FIXTURES
from support import refusal, sluice
from tvm_support import FORMS, copy_of, editing

pytestmark = pytest.mark.parsers


@pytest.fixture
def model(tmp_path):
    return copy_of("forms/model", tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("aarch64.tar", ".o: it was compiled for another CPU, AArch64"),
        ("cblas.so", "it calls 'tvm.contrib.cblas.matmul'"),
        ("aot.so", "AOT executor"),
        ("relay_vm.so", "Relay VM program"),
        ("relay_vm.tar", "lib.so: it is a Relay VM program"),
        ("relax.so", "post-Relay TVM"),
    ],
)
def test_what_tvm_builds_for_others(name, message):
    error = refusal("inspect", FIXTURES / "refused" / name)
    assert message in error
    assert name in error


@pytest.mark.skipif(" fma4" in Path("/proc/cpuinfo").read_text(), reason="this CPU has FMA4")
def test_instructions_that_this_cpu_lacks():
    assert "has an instruction that this one lacks" in refusal("check", FIXTURES / "refused/fma4.so")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int __tvm_ffi_main() { return 0; }", "post-Relay TVM"),
        ("int f() { return 0; }", "has no function 'tvmgen_default_fused_"),
    ],
)
def test_other_libraries(source, message, model):
    command = [os.environ["CXX"], "-xc", "-shared", "-fPIC", "-", "-o", model / "lib.so"]
    subprocess.run(command, input=source, text=True, check=True)
    assert message in refusal("check", model)


def test_a_library_that_needs_an_unknown_symbol(model):
    nodes = json.loads((model / "graph.json").read_text())["nodes"]
    kernels = {node["attrs"]["func_name"] for node in nodes if node["op"] == "tvm_op"}
    source = "int TVMBackendMystery();" + "".join(
        f"int {name}() {{ return TVMBackendMystery(); }}" for name in kernels
    )
    subprocess.run(
        [os.environ["CXX"], "-xc", "-shared", "-fPIC", "-", "-o", model / "lib.so"],
        input=source,
        text=True,
        check=True,
    )
    assert "undefined symbol: TVMBackendMystery" in refusal("check", model)


def test_a_kernel_that_crashes(tmp_path):
    model = copy_of("barrier/model", tmp_path)
    command = [os.environ["CXX"], "-xc", "-shared", "-fPIC", "-", "-o", model / "lib.so"]
    subprocess.run(command, input="int mirror() { return *(volatile int*)8; }", text=True, check=True)
    assert "node 'mirror' crashes" in refusal("check", model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b[:18] + b"\xb7\0" + b[20:], "another CPU, AArch64"),
        (lambda b: b"MZ" + b[2:], "for Windows"),
        (lambda b: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_library_for_elsewhere(change, message, model):
    (model / "lib.so").write_bytes(change((model / "lib.so").read_bytes()))
    assert message in refusal("check", model)


@pytest.mark.parametrize(
    "name",
    ["model/lib.so", "model/weights.params", "model/graph.json", "factory.so", "objects.tar", "module.tar"],
)
def test_truncated_files(name, tmp_path):
    file = copy_of("forms", tmp_path) / name
    whole = file.read_bytes().rstrip(b"\0\n") if name.endswith(("tar", "json")) else file.read_bytes()
    for size in (0, 10, len(whole) // 2, len(whole) - 20):
        file.write_bytes(whole[:size])
        error = refusal("check", file.parent if "/" in name else file)
        assert file.name in error
        assert "truncated" in error.lower() or size < 20, error


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("p0"), "weight 'p0' is missing"),
        (lambda w: w.pop("p5"), "weight 'p5' is missing"),
        (
            lambda w: w.update(p1=w["p1"][0, 1:]),
            "weight 'p1' is float32 [511], but the graph needs float32 [1, 512]",
        ),
        (lambda w: w.update(p1=w["p1"].reshape(2, -1)), "weight 'p1' is float32 [2, 256]"),
        (lambda w: w.update(p1=w["p1"].view(np.int32)), "weight 'p1' is int32 [1, 512]"),
    ],
)
def test_mismatched_params(change, message, model, tmp_path):
    weights = dict(np.load(FORMS / "weights.npz"))
    change(weights)
    np.savez(tmp_path / "w.npz", **weights)
    sluice("params", tmp_path / "w.npz", "-o", model / "weights.params")
    assert f"weights.params: {message}" in refusal("check", model)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("nodes 3 inputs 0 0", 99, "nodes[3].inputs[0] points at node 99"),
        ("nodes 3 inputs 0 0", 3, "nodes[3].inputs[0] points at node 3"),
        ("nodes 3 inputs 0 0", -1, "not negative"),
        ("nodes 3 inputs 0 1", 1, "points at output 1 of 'data'"),
        ("nodes 3 inputs", [[0, 0]], "num_args should be 4"),
        ("nodes 3 attrs num_outputs", "4000000000", "has outputs beyond"),
        ("nodes 3 attrs func_name", "abort", "has no function 'abort'"),
        ("nodes 3 attrs func_name", "__nop", "one output of the size of its input"),
        ("nodes 3 op", "cuda_op", "has the op 'cuda_op'"),
        ("nodes 1 name", "data", "two inputs are named 'data'"),
        ("heads 0 0", 10, "heads[0] points at node 10"),
        ("heads", [], "no outputs"),
        ("arg_nodes 0", 3, "no input or weight"),
        ("arg_nodes", [0], "leaves out 'p0'"),
        ("node_row_ptr 4", 400, "node_row_ptr[4] is 400"),
        ("attrs shape 1", [[1]], "has 1 value, but attrs.dltype has 10"),
        ("attrs shape 1 0", [1, 64], "shape[0]"),
        ("attrs shape 1 3", [2**24, 2**24], "more than this machine's"),
        ("attrs shape 1 3", [2**40, 2**40], "too many elements"),
        ("attrs dltype 1 3", "int32", "float32"),
        ("attrs dltype 1 3", "float32x4", "'float32x4' is not an element type"),
        ("attrs device_index 1 3", 2, "device of type 2"),
        ("attrs storage_scope", ["list_str", ["global.texture"]], "without textures"),
        ("attrs", None, "lacks the key `attrs`"),
    ],
)
def test_a_graph_that_is_wrong(path, value, message, model):
    *keys, last = [int(key) if key.isdigit() else key for key in path.split()]
    with editing(model / "graph.json") as part:
        for key in keys:
            part = part[key]
        part[last] = value
    assert message in refusal("check", model)


def test_graph_limits(model):
    (model / "graph.json").write_text("[" * 10**6)
    assert "limit of 32 levels" in refusal("check", model)
    os.truncate(model / "graph.json", 2**30)
    assert "limit of 64" in refusal("check", model)


def test_files_that_are_missing_or_too_many(model):
    assert "holds no graph" in refusal("check", model / "lib.so")
    shutil.copy(model / "graph.json", model / "other.json")
    assert "several graphs" in refusal("check", model)
    (model / "lib.so").unlink()
    assert "no TVM library" in refusal("check", model)


def pack(file, *members, contents=b""):
    with tarfile.open(file, "w") as archive:
        for name, attributes in members:
            member = tarfile.TarInfo(name)
            for key, value in ({"size": len(contents)} | attributes).items():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(contents))
    return file


@pytest.mark.parametrize("kind", ["relative", "absolute", "symlink", "hardlink", "device"])
def test_an_archive_cannot_write_outside_its_folder(kind, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    members = {
        "relative": [("a/../../../../escaped", {})],
        "absolute": [(str(tmp_path / "escaped"), {})],
        "symlink": [("a", {"type": tarfile.SYMTYPE, "linkname": str(tmp_path)}), ("a/escaped", {})],
        "hardlink": [("a", {"type": tarfile.LNKTYPE, "linkname": str(tmp_path / "bad.tar")})],
        "device": [("a", {"type": tarfile.FIFOTYPE})],
    }[kind]
    file = pack(tmp_path / "bad.tar", *members)
    error = sluice("check", file, code=1, env=os.environ | {"TMPDIR": str(scratch)}).stderr
    assert "bad.tar: its member" in error
    assert sorted(tmp_path.rglob("*")) == [file, scratch]


def test_archive_limits(tmp_path):
    file = tmp_path / "a.tar"
    assert "limit of 4096 members" in refusal("check", pack(file, *[("d", {"type": tarfile.DIRTYPE})] * 5000))
    for _ in range(2):
        pack(file, ("inner.tar", {}), contents=file.read_bytes())
    assert "limit of 2 archives" in refusal("check", file)
    huge = tarfile.TarInfo("lib.so")
    huge.size = 2**35
    file.write_bytes(huge.tobuf())
    assert "limit of 16" in refusal("check", file)


def test_linking_needs_a_compiler_and_reports_its_errors(tmp_path):
    bare = {key: value for key, value in os.environ.items() if key not in ("CXX", "CC")} | {
        "PATH": str(tmp_path)
    }
    assert "needs a compiler" in sluice("check", FORMS / "objects.tar", code=1, env=bare).stderr
    assert "#error broken" in refusal(
        "check", pack(tmp_path / "c.tar", ("-lib0.c", {}), contents=b"#error broken")
    )
