"""Numbers below the normal range come out as in plain ONNX Runtime, however a model is cut or placed."""

import numpy as np
import pytest

from sluice_tools.client import Reference
from support import CPUS, floats, parse, run, save


@pytest.mark.parametrize("flags", [["--device", f"cpu:{CPUS[0]}"], ["--device=cpu"], ["--cut=tiny"]])
def test_a_model_with_attention_keeps_them(flags, tmp_path):
    text = """g (float[8,8] x, float[64,64] small) => (float[8,8] y, float[64,64] logarithm) {
        p = Softmax(x)  y = MatMul(p, x)  s = ReduceSum<keepdims=0>(y)  one = Div(s, s)
        scaled = Mul(small, one)  tiny = Mul(scaled, small)  logarithm = Log(tiny) }"""
    model = save(parse(text), tmp_path / "m.onnx")
    request = {"x": floats(8, 8), "small": np.full((64, 64), 1e-20, np.float32)}
    answer = run(model, request, tmp_path, *flags)
    assert np.isfinite(answer["logarithm"]).all()
    for name, wanted in Reference(model)(request).items():
        np.testing.assert_array_equal(answer[name], wanted)


@pytest.mark.parametrize("device", [f"cpu:{CPUS[0]}", "cpu"])
def test_every_thread_of_a_stage_flushes_them_if_asked(device, tmp_path):
    model = save("g (float[256,256] x) => (float[256,256] y) { y = MatMul(x, x) }", tmp_path / "m.onnx")
    request = {"x": np.full((256, 256), 1e-21, np.float32)}
    flags = [f"--device={device}", "--stages=1"]
    assert run(model, request, tmp_path, *flags)["y"].all()
    assert not run(model, request, tmp_path, *flags, "--flush-underflow")["y"].any()
