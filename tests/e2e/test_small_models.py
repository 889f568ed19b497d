"""Small models of fixed shape keep the engine's values from run to run. That must never show."""

import numpy as np
import pytest

from service_support import FOREVER, SPINNING, send_spin
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon
from support import call, floats, json_request, save

pytestmark = pytest.mark.threads

MODELS = {
    "views": "g (float[4] x) => (float[4] same, float[2,2] square) <int64[2] s = {2,2}> { same = Identity(x) square = Reshape(x, s) }",
    "an input as an output": "g (float[4] x) => (float[4] x, float[4] y) { y = Neg(x) }",
    "a folded output": "g (float[4] x) => (float[4] y, float c) <float one = {1}> { y = Neg(x) c = Add(one, one) }",
    "a size that the values decide": "g (float[4] x) => (int64[1,?] y) { r = Relu(x) y = NonZero(r) }",
    "a size that is declared wrongly": "g (float[4] x) => (int64[1,2] y) { r = Relu(x) y = NonZero(r) }",
    "a scalar and a dead node": "g (float[4] x) => (float y) { y = ReduceMax<keepdims=0>(x) z = Neg(x) }",
}


@pytest.mark.parametrize("name", MODELS)
def test_each_request_gets_its_own_answer(name, tmp_path):
    model = save(MODELS[name], tmp_path / "m.onnx")
    requests, reference = (
        [{"x": x} for seed in range(100) if (x := floats(4, seed=seed)).max() > 0],
        Reference(model),
    )
    with Daemon(model, "--stages=1") as daemon:
        for request, answer in zip(requests, infer_all(daemon.address, "m", requests), strict=True):
            assert_same(answer, reference(request))


def test_a_failed_run_leaves_nothing_behind(tmp_path):
    text = "g (int64[1] i) => (int64[1] y) <int64[3] table = {5,0,2}, int64 ten = {10}> { d = Gather(table, i) y = Div(ten, d) }"
    with Daemon(save(text, tmp_path / "m.onnx"), "--stages=1") as daemon:
        for index, wanted in [(7, None), (0, [2]), (1, None), (2, [5])] * 10:
            status, reply = call(daemon, "/v2/models/m/infer", json_request({"i": np.array([index])}))
            assert status == (200 if wanted else 400)
            assert not wanted or reply["outputs"][0]["data"] == wanted


def test_a_loop_that_is_usually_short_never_runs_on_a_network_thread(tmp_path):
    with Daemon(save(SPINNING, tmp_path / "spin.onnx"), "--stages=1") as daemon:
        infer_all(daemon.address, "spin", [{"n": np.array(0)}] * 50)
        with send_spin(daemon, FOREVER):
            for _ in range(32):  # connections are dealt to the threads in turn
                assert call(daemon, "/v2")[0] == 200
        daemon.kill()
