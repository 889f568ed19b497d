"""Only a stage with attention rounds results below the normal range to zero."""

import numpy as np
import pytest

from sluice_tools.client import Reference, assert_same
from support import CPUS, floats, needs_two_cpus, parse, run, save

ATTENTION = "m = Add(x, mask) p = Softmax(m) y = MatMul(p, x) tiny = Mul(small, small)"
SMALL = np.full((512, 512), 1e-20, np.float32)


def answer_with(more, folder, *flags):
    outputs = "float[8,8] y, float[512,512] tiny, float[8,8] z"
    text = f"g (float[8,8] x, float[8] mask, float[512,512] small) => ({outputs}) {{ {ATTENTION} {more} }}"
    model = save(parse(text), folder / "m.onnx")
    request = {"x": floats(8, 8), "mask": np.array([0, -1e9] * 4, np.float32), "small": SMALL}
    answer, expected = run(model, request, folder, "--stages=1", *flags), Reference(model)(request)
    assert_same({"y": answer["y"]}, {"y": expected["y"]}, tolerance=0)
    return answer


def test_attention_keeps_its_answer_and_flushes(tmp_path):
    assert not answer_with("z = Neg(y)", tmp_path, "--device", f"cpu:{CPUS[0]}")["tiny"].any()


@needs_two_cpus
def test_a_replica_with_several_threads_keeps_tiny_numbers(tmp_path):
    np.testing.assert_array_equal(answer_with("z = Neg(y)", tmp_path, "--device=cpu")["tiny"], SMALL * SMALL)


@pytest.mark.parametrize("more", ["Identity(p)", "Neg(p)", "Softmax(y)", "Exp(y)", "Log(y)", "Reciprocal(y)"])
def test_a_stage_that_may_need_tiny_numbers_keeps_them(more, tmp_path):
    answer = answer_with(f"z = {more}", tmp_path, "--device", f"cpu:{CPUS[0]}")
    np.testing.assert_array_equal(answer["tiny"], SMALL * SMALL)


def test_the_next_stage_on_the_same_thread_keeps_them(tmp_path):
    save("g (float[8,8] x) => (float[8,8] y) { p = Softmax(x) y = MatMul(p, x) }", tmp_path / "a.onnx")
    save(
        "g (float[8,8] y) => (float[8,8] z) <float c = {1e-20}> { t = Mul(y, c) z = Mul(t, t) }",
        tmp_path / "b.onnx",
    )
    (tmp_path / "p.yaml").write_text(f"""
        stages:
          a: {{model: a.onnx, device: "cpu:{CPUS[0]}", inputs: {{x: input.x}}}}
          b: {{model: b.onnx, device: "cpu:{CPUS[0]}", inputs: {{y: a.y}}}}
        outputs: {{z: b.z}}
    """)
    answer = run(tmp_path / "p.yaml", {"x": np.ones((8, 8), np.float32)}, tmp_path)
    np.testing.assert_array_equal(answer["z"], (SMALL * SMALL)[:8, :8])
