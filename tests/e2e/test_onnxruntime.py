"""Which ONNX Runtime is loaded, and how."""

import os
import subprocess

import onnxruntime
import pytest

from sluice_tools.client import Reference, assert_same
from sluice_tools.program import ROOT, sluice_json
from support import floats, parse, refusal, run, save, save_layers, sluice

OLDEST = ROOT / "build/env/lib/libonnxruntime.so"  # conda-forge's, which comes with the headers


def compile_library(source, file):
    command = [os.environ["CXX"], "-shared", "-fPIC", "-xc++", "-", "-o", file]
    subprocess.run(command, input=source, text=True, check=True)
    return str(file)


def test_the_default_is_microsofts_release_and_opens_its_newest_opset(tmp_path):
    loaded = sluice_json("devices")["onnxruntime"]
    assert loaded["version"] == onnxruntime.__version__
    assert (loaded["cuda_provider"], loaded["missing_libraries"]) == (False, [])
    model = save(
        parse("g (float[N,4] x) => (float[N,4] y) { a = Sin(x) y = Relu(a) }", opset=28), tmp_path / "m.onnx"
    )
    request = {"x": floats(3, 4)}
    assert_same(run(model, request, tmp_path, "--cut=a"), Reference(model)(request))


def test_the_variable_names_another(tmp_path, monkeypatch):
    monkeypatch.setenv("SLUICE_ONNXRUNTIME", str(OLDEST))
    loaded = sluice_json("devices")["onnxruntime"]
    assert loaded["version"].startswith("1.24.")
    assert loaded["library"] == str(OLDEST.resolve())
    model, request = save_layers(tmp_path / "m.onnx", 4), {"t0": floats(2, 256)}
    assert_same(run(model, request, tmp_path, "--stages=2"), Reference(model)(request))


def test_a_wrong_library_is_refused_with_what_to_do(tmp_path, monkeypatch):
    old = """struct Base { const void* (*api)(unsigned); const char* (*version)(); };
        static const Base base{[](unsigned) -> const void* { return nullptr; }, [] { return "1.17.3"; }};
        extern "C" const Base* OrtGetApiBase() { return &base; }"""
    model = save_layers(tmp_path / "m.onnx", 1)
    for named, cause in {
        str(tmp_path / "absent.so"): "it is not a file",
        str(tmp_path): "it is not a file",
        str(model): "invalid ELF header",
        compile_library("int other;", tmp_path / "other.so"): "it is another library",
        compile_library(old, tmp_path / "old.so"): "it is release 1.17.3",
    }.items():
        monkeypatch.setenv("SLUICE_ONNXRUNTIME", named)
        error = refusal("inspect", model)
        assert f"cannot load {named} as ONNX Runtime" in error
        assert cause in error
        assert (
            "set $SLUICE_ONNXRUNTIME to the libonnxruntime.so of ONNX Runtime 1.24 or later, or unset it"
            in error
        )


@pytest.mark.parametrize("given", [None, "", "0"])
def test_telemetry_is_off_before_the_library_loads(given, tmp_path, monkeypatch):
    source = """#include <cstdio>
        #include <cstdlib>
        static int shown = std::fprintf(stderr, "it sees [%s]", std::getenv("ORT_DISABLE_TELEMETRY"));"""
    monkeypatch.setenv("SLUICE_ONNXRUNTIME", compile_library(source, tmp_path / "witness.so"))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if given is not None:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    assert "it sees [1]" in sluice("devices", code=1).stderr


def test_an_error_keeps_a_name_that_looks_like_a_source_file(tmp_path):
    model = parse("g (float[N] x) => (float[2] y) { s = Constant<value_ints=[2]>() y = Reshape(x, s) }")
    model.graph.node[1].name = "rnn.h:0"
    error = refusal("profile", save(model, tmp_path / "m.onnx"), "--shape=x=3", "--stages=1")
    assert "node 'rnn.h:0'" in error
    assert "reshape_helper" not in error
