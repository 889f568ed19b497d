"""`ranges`, `max_shapes` and `max_memory`, and what bounds a request without them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from service_support import client_of, eventually, infer, post, restarts_of, save_adder, write_config
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import Daemon
from sluice_tools.real_tvm import FIXTURES, read_folder
from support import SANITIZED, floats, parse, refusal, result_of, save, sluice
from tvm_support import assert_equals_tvm

pytestmark = [pytest.mark.parsers, pytest.mark.usefixtures("real_crashes")]
unsanitized = pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory would count")

MIB = 2**20
ATTENTION = """g (int64[N] s) => (float[N,32] y) {
    e = Gather(w, s)  k = Transpose(e)  a = MatMul(e, k)  p = Softmax(a)  y = MatMul(p, e) }"""
SUM_OF_MANY = "g (int64[1] s) => (float[1] y) <float[1] c = {1}> { many = Expand(c, s) y = ReduceSum(many) }"
HUNGRY = {  # a graph, a modest request, and one that would take over 2.5 GB
    "expand": ("g (int64[1] s) => (float[N] y) <float[1] c = {1}> { y = Expand(c, s) }", [4], [10**9]),
    "range": (
        "g (int64 s) => (float[N] y) <int64 a = {0}, int64 b = {1}> { r = Range(a, s, b) y = Cast<to=1>(r) }",
        4,
        5 * 10**8,
    ),
    "fill": ("g (int64[1] s) => (float[N] y) { y = ConstantOfShape(s) }", [4], [10**15]),
    "attention": (ATTENTION, [1, 2], [1] * 30_000),
}


def save_graph(text, folder):
    return save(parse(text, weights={"w": floats(32, 32)}), folder / "m.onnx")


def serve(folder, source, **settings):
    return Daemon("--config", write_config(folder, {"m": {"source": source} | settings}))


@pytest.mark.parametrize("name", HUNGRY)
def test_a_small_request_for_huge_memory_fails_alone(name, tmp_path):
    text, modest, hungry = HUNGRY[name]
    model = save_graph(text, tmp_path)
    with serve(tmp_path, model) as daemon:
        status, reply = post(daemon, "m", {"s": np.array(hungry)})
        assert (status, "`max_memory`" in reply["error"]) == (413, True)
        request = {"s": np.array(modest)}
        assert_same(result_of(post(daemon, "m", request)[1]), Reference(model)(request))
        assert restarts_of(daemon, "m") == 0
        assert daemon.peak_memory_bytes() < 1024 * MIB


def test_memory_returns_after_a_spike(tmp_path):
    with serve(tmp_path, save_graph(SUM_OF_MANY, tmp_path)) as daemon:
        before = daemon.memory_bytes()
        assert post(daemon, "m", {"s": np.array([64 * MIB])})[0] == 200
        assert daemon.peak_memory_bytes() > before + 200 * MIB
        eventually(
            lambda: (
                post(daemon, "m", {"s": np.array([9])})[0] == 200
                and daemon.summed_bytes("status", "RssShmem:") < 16 * MIB
            )
        )
        eventually(lambda: SANITIZED or daemon.memory_bytes() < before + 32 * MIB)


@unsanitized
def test_max_memory_fails_only_requests_that_do_not_fit_alone(tmp_path):
    def status_for(mebibytes):
        return post(daemon, "m", {"s": np.array([mebibytes * MIB // 4])})[0]

    with (
        serve(tmp_path, save_graph(SUM_OF_MANY, tmp_path), max_memory="300MiB") as daemon,
        ThreadPoolExecutor(4) as pool,
    ):
        assert status_for(400) == 413
        assert list(pool.map(status_for, [160, 160, 400, 160] * 2)) == [200, 200, 413, 200] * 2
    config = write_config(tmp_path, {"m": {"source": "m.onnx", "max_memory": "1MiB"}})
    assert "raise `max_memory`" in refusal("check", config)


@unsanitized
def test_neither_queued_inputs_nor_unsent_answers_fail_a_request_that_fits(tmp_path):
    def ask(request):
        with client_of(daemon, tritonclient.http) as client:
            return infer(client, "m", request).as_numpy("y").size

    reduce = save("g (float[N] x) => (float[1] y) { s = Sin(x) y = ReduceSum(s) }", tmp_path / "reduce.onnx")
    for model, request, size in [
        (reduce, {"x": floats(4 * MIB)}, 1),
        (save_graph(HUNGRY["expand"][0], tmp_path), {"s": np.array([20 * MIB])}, 20 * MIB),
    ]:
        clients = 24 if size == 1 else 3
        with (
            serve(tmp_path, model, max_memory="180MiB", devices=["cpu"]) as daemon,
            ThreadPoolExecutor(clients) as pool,
        ):
            assert set(pool.map(ask, [request] * 2 * clients)) == {size}
            assert restarts_of(daemon, "m") == 0


@unsanitized
def test_many_tiny_tensors_take_little_and_are_given_back(tmp_path):
    text = """g (int64 n) => (float y) <bool go = {1}, float one = {1}> {
        all = Loop(n, go) <body = b (int64 i, bool on) => (bool more, float v) { more = Identity(on) v = Cast<to=1>(i) }>
        y = ReduceMax<keepdims=0>(all) }"""
    with serve(tmp_path, save(text, tmp_path / "m.onnx")) as daemon:
        before = daemon.memory_bytes()
        assert post(daemon, "m", {"n": np.array(200_000)})[1]["outputs"][0]["data"] == [199_999]
        assert daemon.peak_memory_bytes() < before + 200 * MIB
        eventually(lambda: daemon.memory_bytes() < before + 32 * MIB)
        assert restarts_of(daemon, "m") == 0


@unsanitized
def test_max_memory_also_bounds_what_a_kernel_allocates_by_itself(tmp_path):
    text = "g (int64[1] s, string[1] word) => (string[N] y) { y = Expand(word, s) }"
    with serve(tmp_path, save(text, tmp_path / "m.onnx"), max_memory="200MiB") as daemon:
        word = np.array(["w" * 10_000], object)
        status, reply = post(daemon, "m", {"s": np.array([200_000]), "word": word})
        assert (status, "outgrew the model's `max_memory` of 200" in reply["error"]) == (413, True)
        assert post(daemon, "m", {"s": np.array([2]), "word": word})[0] == 200


@pytest.mark.parametrize("fixture", ["gather", "take"])
def test_a_model_that_trusts_its_indices_is_served_only_with_their_range(fixture, tmp_path):
    model, request = FIXTURES / fixture / "model", read_folder(FIXTURES / fixture / "requests")[0]
    assert "--range i=LEAST:MOST" in refusal("serve", model, "--http=127.0.0.1:0", "--grpc=off", "--stages=1")
    assert "`ranges: {i: [LEAST, MOST]}`" in refusal(
        "check", write_config(tmp_path, {"m": {"source": model}})
    )
    assert_equals_tvm(model, fixture, tmp_path)
    with Daemon(model, "--name=m", "--stages=1", "--range", "i=0:99") as daemon:
        assert post(daemon, "m", request)[0] == 200
        for outside in (-1, 100):
            request["i"][3, 1] = outside
            status, reply = post(daemon, "m", request)
            assert (status, f"input 'i' has {outside} as element 7" in reply["error"]) == (400, True)


def test_a_cut_does_not_hide_a_trusted_index(tmp_path):
    sluice("partition", FIXTURES / "partial/model", "--stages=2", "-o", tmp_path / "bundle")
    assert "input 'x'" in refusal("check", write_config(tmp_path, {"m": {"source": "bundle", "stages": 2}}))


def test_shapes_and_values_past_a_limit_get_a_400_over_grpc_too(tmp_path):
    limits = {"max_shapes": {"x": "3x4"}, "ranges": {"x": [-0.5, 0.5]}}
    with (
        serve(tmp_path, save_adder(1, tmp_path / "m.onnx"), **limits) as daemon,
        client_of(daemon, tritonclient.grpc) as client,
    ):
        assert infer(client, "m", {"x": np.full((3, 4), 0.5, np.float32)}).as_numpy("y").sum() == 18
        for shape, value, message in [
            ((4, 4), 0, r"at most \[3, 4\]"),
            ((1, 4), 0.75, "only -0.5 to 0.5"),
            ((1, 4), np.nan, "has nan"),
        ]:
            with pytest.raises(InferenceServerException, match="INVALID_ARGUMENT.*" + message):
                infer(client, "m", {"x": np.full(shape, value, np.float32)})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"ranges": {"y": [0, 1]}}, "`ranges`: the model has no input 'y'"),
        ({"ranges": {"x": [1, 0]}}, "write the least value first"),
        ({"ranges": {"x": 5}}, "as [LEAST, MOST]"),
        ({"ranges": {"x": [0, "many"]}}, "'many' is not a number"),
        ({"max_shapes": {"x": [8, 3]}}, "no request could pass"),
        ({"max_shapes": {"x": 8}}, "no request could pass"),
        ({"site": "moon"}, "write auto or worker"),
    ],
)
def test_a_bad_limit_is_named_with_its_line(setting, message, tmp_path):
    error = refusal(
        "check", write_config(tmp_path, {"m": {"source": save_adder(1, tmp_path / "m.onnx")} | setting})
    )
    assert "daemon.yaml:" in error
    assert message in error
