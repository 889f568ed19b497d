"""Only what is shown to be safe is batched."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from random_row_graphs import random_graph, requests_for, session_of
from service_support import post, status_of, write_config
from sluice_tools.program import Daemon, sluice_json
from support import call, floats, manifest, parse, result_of, save, sluice
from tvm_support import write_pipeline


def objection_to(source):
    return sluice_json("inspect", source)["not_batchable"]


def max_batch_of(daemon, model="m"):
    return call(daemon, f"/v2/models/{model}/config")[1]["max_batch_size"]


def mixes_rows(model, seed):
    """By plain ONNX Runtime. A batch that fails is harmless, since its requests then run alone."""
    session = session_of(model)
    for length in (3, 1, 2, 4):
        requests = requests_for(seed, length)
        try:
            (joined,) = session.run(None, {"x": np.concatenate(requests)})
        except Exception:
            continue
        try:
            alone = np.concatenate([session.run(None, {"x": x})[0] for x in requests])
        except Exception:
            return True
        if alone.shape != joined.shape or not np.allclose(alone, joined, 1e-3, 1e-3, equal_nan=True):
            return True
    return False


@pytest.mark.parsers
def test_whatever_is_proved_equals_its_requests_alone(tmp_path):
    proved = mixing = 0
    for seed in range(200):
        model = random_graph(seed)
        is_proved, mixes = objection_to(save(model, tmp_path / "m.onnx")) is None, mixes_rows(model, seed)
        assert not (is_proved and mixes), seed
        proved, mixing = proved + is_proved, mixing + mixes
    assert proved > 60
    assert mixing > 60


@pytest.mark.threads
def test_random_graphs_answer_together_as_they_do_alone(tmp_path):
    graphs = {f"m{seed}": random_graph(seed) for seed in range(1000, 1012)}
    models = {
        name: {
            "source": save(graph, tmp_path / f"{name}.onnx"),
            "max_batch": 5,
            "max_batch_delay": "50ms",
            "shapes": {"x": [5, 3, 4]},
        }
        for name, graph in graphs.items()
    }
    requests = requests_for(0)
    with Daemon("--config", write_config(tmp_path, models)) as daemon, ThreadPoolExecutor(4) as pool:
        for name, graph in graphs.items():
            replies = pool.map(lambda x, name=name: post(daemon, name, {"x": x}), requests)
            for x, (status, reply) in zip(requests, replies, strict=True):
                expected = None
                with contextlib.suppress(Exception):
                    (expected,) = session_of(graph).run(None, {"x": x})
                assert (status == 200) == (expected is not None), name
                if status == 200:
                    np.testing.assert_allclose(result_of(reply)["y"], expected, 1e-3, 1e-3, err_msg=name)
        assert any(model["batch_rows"] > 1.5 * model["batches"] for model in status_of(daemon)["models"])


ROWS = "g (float[N,4] x) => (float[N,4] y) <float big = {1000}, int64 zero = {0}, int64[2] flat = {-1, 3}>"


@pytest.mark.parametrize(
    ("graph", "objection"),
    [
        (
            ROWS + "{ m = ReduceMax<keepdims=0>(x) f = Sub(m, big) y = Max(x, f) }",
            "node 'm' (ReduceMax) works across rows",
        ),
        (
            ROWS + "{ c = Relu(x) q, s, z = DynamicQuantizeLinear(c) y = DequantizeLinear(q, s, z) }",
            "(DynamicQuantizeLinear)",
        ),
        (ROWS + "{ y = CumSum(x, zero) }", "(CumSum) works across rows"),
        (
            ROWS + "{ s = Shape(x) n = Gather(s, zero) f = Cast<to=1>(n) y = Div(x, f) }",
            "reads the number of rows",
        ),
        (
            ROWS + "{ s = Shape(x) t = Reshape(x, flat) u = Softmax(t) y = Reshape(u, s) }",
            "node 't' (Reshape) reshapes across rows",
        ),
        (ROWS + "{ r = RandomNormalLike(x) y = Add(x, r) }", "(RandomNormalLike)"),
        ("g (string[N] x) => (string[N,?] y) { y, counts = StringSplit(x) }", "(StringSplit)"),
        (
            'g (float[N,2,3] x) => (float[N,2,6] y) <float[3] s = {1, 1, 2}> { y = Resize<mode="linear">(x, "", s) }',
            "(Resize) works across rows",
        ),
        (
            ROWS
            + "{ s = Shape<end=1>(x) m = Constant<value_int=-1>() n = Mul(s, m) e = Equal(n, m) f = Cast<to=1>(e) y = Add(x, f) }",
            "reads the number of rows",
        ),
        ("g (float[N,1] x) => (float[N] y) { y = Squeeze(x) }", "happens to be 1"),
        ("g (float[N,1,4] x) => (int64[N,1,?] y) { v, y = MaxPool<kernel_shape=[2]>(x) }", "(MaxPool)"),
        ("g (float[N,4] x) => (float[?,?] y) { y = Transpose(x) }", "output 'y' does not have one row"),
    ],
)
def test_the_node_that_prevents_batching_is_named(graph, objection, tmp_path):
    assert objection in objection_to(save(graph, tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    ("x", "body"),
    [
        (
            "N,3,4",
            "p = Reshape(pads, pairs) r = Slice(p, rest, least, first, rest) t = Transpose(r) f = Reshape(t, rest) y = Pad(x, f)",
        ),
        (
            "N,L,4",
            "s = Shape<end=2>(x) n = ReduceProd(s) t = Concat<axis=0>(n, four) f = Reshape(x, t) g = Softmax(f) u = Shape(x) y = Reshape(g, u)",
        ),
        ("N,2", "i = Cast<to=7>(x) h = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1]>(i) y = Reshape(h, wide)"),
        (
            "N,4",
            "i = ArgMax<axis=1>(x) c = ai.onnx.ml.ArrayFeatureExtractor(classes, i) y = Reshape(c, rest)",
        ),
        (
            "N,2",
            "r = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0], intercepts=[0.0]>(x) y = Reshape(r, rest)",
        ),
        ("N,4,H,W", "p = GlobalAveragePool(x) y = Reshape(p, wide)"),
        ("N,1,8", "p = MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(x) y = Reshape(p, wide)"),
        ("N,1,2,2", 'y = Resize<mode="linear">(x, "", scales)'),
    ],
)
def test_the_idioms_of_exporters_are_followed(x, body, tmp_path):
    lists = {
        "pads": [1, 1, 0, 0, 0, 0],
        "pairs": [-1, 2],
        "rest": [-1],
        "least": [-(2**62)],
        "first": [0],
        "four": [4],
        "wide": [-1, 4],
    }
    weights = {name: np.array(values) for name, values in lists.items()} | {
        "classes": floats(4),
        "scales": np.float32([1, 1, 2, 2]),
    }
    model = parse(f"g (float[{x}] x) => (float[?] y) {{ {body} }}", weights=weights)
    assert objection_to(save(model, tmp_path / "m.onnx")) is None
    model.graph.output[0].type.tensor_type.ClearField("shape")
    row = floats(*(int(size) if size.isdigit() else 1 if size == "N" else 3 for size in x.split(",")))
    alone, joined = (
        session_of(model).run(None, {"x": rows})[0] for rows in (row, np.concatenate([row, row * np.inf]))
    )
    np.testing.assert_allclose(joined[:1], alone, 1e-5)


def test_layers_that_move_or_merge_the_rows_are_followed_across_cuts(tmp_path):
    """Attention with the batch second, a recurrent layer, a function and a branch."""
    weights = {
        "w": floats(8, 8),
        "lw": floats(1, 16, 8),
        "lr": floats(1, 16, 4),
        "wide": np.array([-1, 8]),
        "one": np.array([1]),
        "two": np.array(2),
    }
    graph = """g (float[N,L,8] x) => (float[N,4] y) {
        t = Transpose<perm=[1,0,2]>(x)  s = Shape(t)  f = Reshape(t, wide)  m = MatMul(f, w)  b = Reshape(m, s)
        n = local.Norm<along=2>(b)  length = Shape<end=1>(t)  long = Greater(length, two)
        c = If(long) <then_branch = p () => (float[?,?,?] u) { u = Tanh(n) }, else_branch = q () => (float[?,?,?] v) { v = Neg(n) }>
        all, h = LSTM<hidden_size=4>(c, lw, lr)  k = Transpose<perm=[1,0,2]>(h)  y = Squeeze(k, one) }
        <domain: "local", opset_import: ["" : 21]> Norm<along> (a) => (z) { z = Softmax<axis: int = @along>(a) }"""
    model = save(parse(graph, weights=weights), tmp_path / "m.onnx")
    assert objection_to(model) is None
    sluice("export", model, "--cut=m", "-o", tmp_path / "bundle")
    assert objection_to(tmp_path / "bundle") is None
    across = save(parse(graph.replace("along=2", "along=1"), weights=weights), tmp_path / "across.onnx")
    assert "(Softmax) works across rows" in objection_to(across)


def test_requests_whose_named_sizes_differ_run_alone(tmp_path):
    """The proof rests on `a` and `b` having one length."""
    graph = """g (float[N,L] a, float[N,L] b) => (float[N,L] y) <int64[1] rest = {-1}> {
        length = Shape<start=1>(a)  target = Concat<axis=0>(rest, length)  f = Reshape(b, target)
        s = Softmax(f)  shape = Shape(b)  y = Reshape(s, shape) }"""
    models = {"m": {"source": save(graph, tmp_path / "m.onnx"), "max_batch": 2, "max_batch_delay": "1min"}}
    with Daemon("--config", write_config(tmp_path, models)) as daemon, ThreadPoolExecutor(2) as pool:
        assert max_batch_of(daemon) == 2
        statuses = pool.map(lambda _: post(daemon, "m", {"a": floats(1, 2), "b": floats(1, 3)})[0], range(2))
        assert list(statuses) == [400, 400]


@pytest.mark.parametrize(
    ("body", "word", "max_batch"),
    [
        ("y = EyeLike(x) ", None, 0),
        ("n = NonZero(x) y = Neg(x)", None, 4),
        ("y = MeanVarianceNormalization<axes=[1]>(x)", None, 0),
        ("y = MeanVarianceNormalization<axes=[1]>(x)", True, 4),
        ("y = Softmax<axis=0>(x)", True, 0),
    ],
)
def test_the_users_word_stands_in_for_a_proof_but_not_for_the_probe(body, word, max_batch, tmp_path):
    model = {
        "source": save(f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}", tmp_path / "m.onnx"),
        "max_batch": 4,
        "rows_independent": word,
    }
    with Daemon("--config", write_config(tmp_path, {"m": model})) as daemon:
        assert max_batch_of(daemon) == max_batch


def test_the_probe_uses_the_real_sample(tmp_path):
    graph = 'g (string[N,1] x) => (float[N,1,2] y) { y = ai.onnx.ml.OneHotEncoder<cats_strings=["de","fr"], zeros=0>(x) }'
    np.savez(tmp_path / "sample.npz", x=np.array([["fr"], ["de"]]))
    model = {"source": save(graph, tmp_path / "m.onnx"), "max_batch": 8, "sample": "sample.npz"}
    with Daemon("--config", write_config(tmp_path, {"m": model})) as daemon:
        assert max_batch_of(daemon) == 8


@pytest.mark.parametrize(("axis", "max_batch"), [(0, 0), (1, 2)])
def test_a_host_that_is_down_changes_nothing(axis, max_batch, tmp_path):
    model = save(f"g (float[N,4] x) => (float[N,4] y) {{ y = Softmax<axis={axis}>(x) }}", tmp_path / "s.onnx")
    stage = {"model": str(model), "device": "grpc://127.0.0.1:1", "inputs": {"x": "input.x"}}
    pipeline = write_pipeline(tmp_path, {"s": stage}, y="s.y")
    pipeline.write_text(pipeline.read_text().replace("{", '{"batch": 2, ', 1))
    with Daemon(pipeline, "--name=m") as daemon:
        assert max_batch_of(daemon) == max_batch
    sluice("export", pipeline, "-o", tmp_path / "m")  # which records the proof, for a front without the graph
    assert manifest(tmp_path / "m").get("rows_independent", False) == (max_batch > 0)
    (tmp_path / "m/s/lib.onnx").unlink()
    with Daemon(tmp_path / "m") as daemon:
        assert max_batch_of(daemon) == max_batch


def test_a_stage_that_cannot_be_seen_needs_the_word(tmp_path):
    with Daemon(
        save("g (float[N,4] x) => (float[N,4] y) { y = Neg(x) }", tmp_path / "s.onnx"), "--stages=1"
    ) as far:
        stage = {"device": f"grpc://{far.grpc_address}", "inputs": {"x": "input.x"}}
        assert "the graph of stage 's' cannot be seen" in objection_to(
            write_pipeline(tmp_path, {"s": stage}, y="s.y")
        )
        pipeline = write_pipeline(tmp_path, {"s": stage | {"rows_independent": True}}, y="s.y")
        with Daemon(
            "--config", write_config(tmp_path, {"m": {"source": pipeline, "max_batch": 4}})
        ) as daemon:
            assert max_batch_of(daemon) == 4
