"""The packages, outside the checkout. `make test-system` builds them."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest

from sluice_tools import program
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.real_tvm import FIXTURES, read_folder
from sluice_tools.three_stage import example_answer
from support import example_request, floats, save_layers

PACKAGES = program.ROOT / "build/packages"


def output_of(*command, **options):
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True, **options
    ).stdout


def unpack(package, folder):
    if package.suffix == ".deb":
        output_of("dpkg-deb", "-x", package, folder)
    else:
        with tarfile.open(package) as archive:
            archive.extractall(folder, filter="data")


@pytest.fixture(scope="module", params=["tar.gz", "deb"])
def prefix(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    unpack(*PACKAGES.glob(f"sluice[-_][0-9]*.{request.param}"), folder)
    return next(folder.iterdir())


def with_engine(name, prefix, folder):
    top = shutil.copytree(prefix, folder / "with" / prefix.name, symlinks=True)
    unpack(*PACKAGES.glob(f"sluice-{name}*" + (".deb" if prefix.name == "usr" else ".tar.gz")), top.parent)
    return top


def test_wasm_is_a_package_of_its_own(prefix, tmp_path):
    def run_with(top, source):
        command = [
            top / "bin/sluice",
            "run",
            source,
            "--input-dir",
            model / "requests",
            "-o",
            tmp_path / "answers",
        ]
        return subprocess.run(command, env={"PATH": ""}, stderr=subprocess.PIPE, text=True).stderr

    model, top = FIXTURES / "wasm/pooling", with_engine("wasm", prefix, tmp_path)
    program.sluice_json("export", model / "llvm", "--stages=3", "-o", tmp_path / "bundle")
    assert "needs the package sluice-wasm" in run_with(prefix, tmp_path / "bundle")
    assert "needs wasm-ld" in run_with(top, model / "llvm")
    assert "error" not in run_with(top, tmp_path / "bundle")
    assert_same(read_folder(tmp_path / "answers")[0], read_folder(model / "answers")[0])
    assert (top / "share/doc/sluice/notices/wasmtime/LICENSE").exists()


def test_openvino_is_a_package_of_its_own(prefix, tmp_path):
    def serve_with(top):
        with program.Daemon(model, "--engine=openvino", program=top / "bin/sluice") as daemon:
            assert_same(infer_all(daemon.address, "m", [request])[0], Reference(model)(request))
            return "".join((each / "maps").read_text() for each in daemon.processes())

    model, request = save_layers(tmp_path / "m.onnx"), {"t0": floats(2, 256)}
    assert "libopenvino" not in serve_with(prefix)
    top = with_engine("openvino", prefix, tmp_path)
    mapped = serve_with(top)
    assert "sluice/openvino/libopenvino_intel_cpu_plugin.so" in mapped
    assert str(program.ROOT) not in mapped
    assert (top / "share/doc/sluice/notices/openvino/LICENSE").exists()


def test_it_serves_its_example_with_its_own_libraries(prefix):
    with program.Daemon(
        "--config", prefix / "share/sluice/sluice.yaml", program=prefix / "bin/sluice"
    ) as daemon:
        assert_same(
            infer_all(daemon.address, "example", [example_request()])[0], example_answer(example_request())
        )
        assert not any(str(program.ROOT) in (each / "maps").read_text() for each in daemon.processes())


def test_every_library_has_its_notice_and_none_is_under_the_gpl_without_an_exception(prefix):
    notices = prefix / "share/doc/sluice/notices"
    listed = re.findall(r"^(\S+) \S+ \((.*)\): (.*)$", (notices / "README").read_text(), re.M)
    libraries = {file.name for file in prefix.glob("lib*/sluice/lib*") if not file.is_symlink()}
    assert {name for _, _, files in listed for name in files.split()} == libraries - {"libonnxruntime.so"} | {
        "headers"
    }
    for project in ("onnxruntime", *(project for project, _, _ in listed)):
        assert any(file.is_file() and file.stat().st_size > 300 for file in (notices / project).rglob("*")), (
            project
        )
    under_the_gpl = {project: licence for project, licence, _ in listed if re.search(r"\bA?GPL", licence)}
    assert all("WITH GCC-exception" in licence for licence in under_the_gpl.values()), under_the_gpl
    assert "libstdcxx" in under_the_gpl


def test_no_library_looks_where_it_was_built(prefix):
    """Whoever owns that folder on another host could give OpenSSL a configuration, and so code to load."""
    assert b"/nonexistent/ssl" in next(prefix.glob("lib*/sluice/libcrypto.so*")).read_bytes()
    for file in prefix.glob("lib*/sluice/*"):
        assert bytes(program.ROOT / "build/env") not in file.read_bytes(), file.name


def test_the_manual_page_and_completion(prefix):
    page = (prefix / "share/man/man1/sluice.1").read_text()
    assert {"serve", "status", "reload", "partition"} <= set(re.findall(r"\.SS sluice (\w+)", page))
    assert r"\-\-token\-file" in page
    script = f"source {prefix}/share/bash-completion/completions/sluice; COMP_WORDS=($0); COMP_CWORD=$1; _sluice; echo ${{COMPREPLY[@]}}"
    assert output_of("bash", "-c", script, "sluice s", "1").split() == ["serve", "status"]
    flags = output_of("bash", "-c", script, "sluice serve --con", "2").split()
    assert flags == ["--contiguous", "--context", "--control", "--config"]


@pytest.mark.parametrize("gpu", [False, True], ids=["plain", "gpu"])
def test_systemd_accepts_the_units_and_finds_them_hardened(prefix, gpu, tmp_path):
    units = shutil.copytree(prefix / "lib/systemd/system", tmp_path / "units")
    service = units / "sluice.service"
    if gpu:
        (units / "sluice.service.d").mkdir()
        shutil.copy(prefix / "share/sluice/gpu.conf", units / "sluice.service.d")
    assert output_of("systemd-analyze", "verify", "--man=no", *sorted(units.glob("*.s*[et]"))) == ""
    rows = json.loads(
        output_of(
            "systemd-analyze", "security", "--offline=true", "--threshold=20", "--json=short", service
        ).splitlines()[0]
    )
    assert {row["name"]: row["set"] for row in rows}["PrivateDevices="] is not gpu
