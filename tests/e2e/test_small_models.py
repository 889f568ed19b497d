"""Small models of fixed shape keep the engine's values from run to run. That must never show."""

import numpy as np
import pytest

from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon
from support import call, floats, json_request, parse, save

pytestmark = [pytest.mark.parsers, pytest.mark.threads]

MODELS = {
    "views": "g (float[4] x) => (float[4] same, float[2,2] square) <int64[2] s = {2,2}> { same = Identity(x) square = Reshape(x, s) }",
    "an input as an output": "g (float[4] x) => (float[4] x, float[4] y) { y = Neg(x) }",
    "a folded output": "g (float[4] x) => (float[4] y, float c) <float one = {1}> { y = Neg(x) c = Add(one, one) }",
    "a size that the values decide": "g (float[4] x) => (int64[1,?] y) { r = Relu(x) y = NonZero(r) }",
    "a size that is declared wrongly": "g (float[4] x) => (int64[1,2] y) { r = Relu(x) y = NonZero(r) }",
    "a stale declaration": "g (float[4] x) => (float[3] y) <float[3] h> { h = Neg(x) y = Tanh(h) }",
    "a shape that inference gets wrong": """g (float[4] x) => (float[A,B,C,D] y) <int64[4] s = {1,1,2,2}, int64[4] t = {1,2,5,5}, int64[4] r = {1,2,3,3}, int64[4] z = {0,0,0,0}> {
        a = Reshape(x, s) b = Tile(a, r) c = Slice(b, z, t) y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(c) }""",
    "a scalar and a dead node": "g (float[4] x) => (float y) { y = ReduceMax<keepdims=0>(x) z = Neg(x) }",
}


@pytest.mark.parametrize("name", MODELS)
def test_each_request_gets_its_own_answer(name, tmp_path):
    model = save(MODELS[name], tmp_path / "m.onnx")
    requests, reference = (
        [{"x": x} for seed in range(100) if (x := floats(4, seed=seed)).max() > 0],
        Reference(model),
    )
    with Daemon(model) as daemon:
        for request, answer in zip(requests, infer_all(daemon.address, "m", requests), strict=True):
            assert_same(answer, reference(request))


def test_a_failed_run_leaves_nothing_behind(tmp_path):
    text = "g (int64[1] i) => (int64[1] y) <int64[3] table = {5,0,2}, int64 ten = {10}> { d = Gather(table, i) y = Div(ten, d) }"
    with Daemon(save(text, tmp_path / "m.onnx"), "--stages=1") as daemon:
        for index, wanted in [(7, None), (0, [2]), (1, None), (2, [5])] * 10:
            status, reply = call(daemon, "/v2/models/m/infer", json_request({"i": np.array([index])}))
            assert status == (200 if wanted else 400)
            assert not wanted or reply["outputs"][0]["data"] == wanted


def test_a_stale_declaration_does_not_keep_a_model_from_being_cut(tmp_path):
    text = """g (float[1,16] x) => (float[1,10] y) <int64[2] s = {4,8}, float[1,6] a, float[1,6] b, float[1,6] g> {
        h = MatMul(x, w)  a, b = Split<axis=1>(h, s)  g = Sigmoid(b)  y = Concat<axis=1>(a, g) }"""
    model, request = (
        save(parse(text, weights={"w": floats(16, 12)}), tmp_path / "m.onnx"),
        {"x": floats(1, 16)},
    )
    with Daemon(model, "--cut=b") as daemon:
        for answer in infer_all(daemon.address, "m", [request] * 8):
            assert_same(answer, Reference(model)(request))
