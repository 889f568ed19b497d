"""Graphs with the features that make cutting hard, cut at every place and by the planner."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from sluice_tools.client import Reference, assert_same
from sluice_tools.program import sluice_json
from support import (
    floats,
    manifest,
    parse,
    refusal,
    run,
    run_bundle_in_plain_onnxruntime,
    save,
    sluice,
    stage_models,
)

X = {"x": floats(2, 16)}
LARGER_BATCH = {"x": floats(5, 16)}
W = {"w": floats(16, 16)}


def with_sparse_weight():
    model = parse("g (float[N,16] x) => (float[N,16] y) { a = Add(x, s) b = Tanh(a) y = Mul(b, s) }")
    values, indices = numpy_helper.from_array(floats(3), "s"), numpy_helper.from_array(np.array([1, 5, 9]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [16]))
    return model


def unsorted():
    return parse(
        "g (float[N,16] x) => (float[N,16] y) { y = Add(b, a) dead = Exp(a) b = Tanh(a) a = Sin(x) }"
    )


def with_untyped_and_repeated_outputs():
    model = parse("g (float[N,16] x) => (float[N,16] y, float[N,16] y) { a = Sin(x) b = Cos(a) y = Tanh(b) }")
    model.graph.output.add(name="b")
    return model


def with_stale_shapes():
    """As left by a script that made only the input's batch dynamic."""
    model = parse("g (float[N,16] x) => (float[N,16] y) { a = Sin(x) b = Cos(a) y = Tanh(b) }")
    model.graph.value_info.append(helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, [2, 16]))
    return model


CASES = {
    "if reads outer values": lambda: parse(
        """g (float[N,16] x) => (float[N,16] y) {
            a = Sin(x)  b = Cos(a)  s = ReduceSum<keepdims=0>(b)  zero = Constant<value_float=0.0>()
            c = Greater(s, zero)
            r = If(c) <then_branch = t () => (float[N,16] o) {
                           o = If(c) <then_branch = tt () => (float[N,16] p) { p = MatMul(a, w) },
                                      else_branch = te () => (float[N,16] q) { q = Neg(x) }> },
                       else_branch = e () => (float[N,16] u) { u = Add(b, x) }>
            y = Tanh(r) }""",
        weights=W,
    ),
    "loop and scan read outer values": lambda: parse(
        """g (float[N,16] x) => (float[N,16] y) <int64 trips = {3}, float[16] start = {0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}> {
            a = Sin(x)  b = Cos(x)  m = ReduceMax<keepdims=0>(a)
            l = Loop(trips, , b) <body = body (int64 i, bool go, float[N,16] v) => (bool more, float[N,16] next) {
                more = Identity(go)  half = Constant<value_float=0.5>()  h = Mul(v, half)
                p = MatMul(h, w)  next = Mul(p, a) }>
            last, rows = Scan(start, l) <num_scan_inputs = 1,
                body = step (float[16] state, float[16] row) => (float[16] sum, float[16] out) {
                    sum = Add(state, row)  out = Mul(sum, m) }>
            y = Add(rows, last) }""",
        weights=W,
    ),
    "shared weights and constants": lambda: parse(
        """g (float[N,16] x) => (float[N,16] y) {
            k = Constant<value_float=0.5>()  kk = Sqrt(k)  t = Transpose(w)
            a = MatMul(x, w)  b = Mul(a, kk)  c = Tanh(b)  d = MatMul(c, t)  e = Sin(d)  f = MatMul(e, w)
            y = Add(f, kk) }""",
        weights=W,
    ),
    "shape chains": lambda: parse("""
        g (float[N,16] x) => (float[N,4,4] y) <int64[1] first = {0}, int64[2] rest = {4, -1}> {
            a = Sin(x)  s = Shape(a)  n = Gather(s, first)  target = Concat<axis=0>(n, rest)
            b = Cos(a)  r = Reshape(b, target)  y = Softmax(r) }"""),
    "unknown ranks and scalars": lambda: parse("""
        g (float[] x) => (float[] y) {
            a = Sin(x)  n = Size(a)  m = Cast<to=1>(n)  q = Squeeze(a)  b = Div(q, m)  y = Sin(b) }"""),
    "data-dependent sizes": lambda: parse("""
        g (float[N,16] x) => (int64[2,K] y, int64[2,L] z) {
            a = Relu(x)  p = NonZero(a)  n = Neg(x)  b = Relu(n)  q = NonZero(b)  y = Neg(p)  z = Abs(q) }"""),
    "omitted inputs and outputs": lambda: parse("""
        g (float[N,16] x) => (float[N,16] y) <float[16] one = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1}> {
            top = ReduceMean<keepdims=0>(x)  a = Clip(x, , top)  b, , deviation = LayerNormalization(a, one)
            c, "" = Dropout(b)  y = Mul(c, deviation) }"""),
    "sequences": lambda: parse("""
        g (float[N,16] x) => (float[N,16] y) <int64 four = {4}, int64 one = {1}> {
            a = Sin(x)  parts = SplitToSequence<axis=1>(a, four)  p = SequenceAt(parts, one)  q = Cos(p)
            longer = SequenceInsert(parts, q)  cut = SequenceErase(longer, one)
            y = ConcatFromSequence<axis=1>(cut) }"""),
    "optionals": lambda: parse("""
        g (float[N,16] x) => (float[N,16] y) {
            a = Sin(x)  o = Optional(a)  has = OptionalHasElement(o)  b = OptionalGetElement(o)
            y = Where(has, b, x) }"""),
    "strings and 8-bit floats": lambda: parse("""
        g (float[N,16] x) => (float[N,16] y) {
            s = Cast<to=8>(x)  a = Cast<to=1>(s)  b = Sin(a)  small = Cast<to=17>(b)  c = Cast<to=1>(small)
            y = Cos(c) }"""),
    "local functions": lambda: parse("""
        g (float[N,16] x) => (float[N,16] y) {
            a = local.Outer(x)  s = ReduceMin<keepdims=0>(a)  c = Less(s, s)
            b = If(c) <then_branch = t () => (float[N,16] o) { o = Neg(a) },
                       else_branch = e () => (float[N,16] u) { u = local.Inner(a) }>
            y = local.Outer(b) }
        <domain: "local", opset_import: ["" : 21]> Inner (p) => (q) { q = Sin(p) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]> Outer (p) => (q) { r = local.Inner(p) q = Add(r, p) }"""),
    "contrib operators": lambda: parse(
        """g (float[N,16] x) => (float[N,16] y) {
            a = com.microsoft.Gelu(x)  b = com.microsoft.FusedMatMul<alpha=0.5>(a, w)  y = com.microsoft.QuickGelu(b) }""",
        weights=W,
    ),
    "odd outputs": lambda: parse(
        """g (float[N,16] x) => (float[N,16] x, float[16,16] w, float[N,16] a, float k, float[N,16] y) {
            k = Constant<value_float=2.0>()  a = MatMul(x, w)  b = Tanh(a)  y = Add(a, b) }""",
        weights=W,
    ),
    "weights listed as inputs, IR 3": lambda: parse(
        """g (float[N,16] x, float[16,16] w) => (float[N,16] y) {
            t = Transpose(w)  a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, t) }""",
        ir=3,
        opset=9,
        weights=W,
    ),
    "half precision": lambda: parse("""
        g (float[N,16] x) => (float[N,16] y) {
            h = Cast<to=10>(x)  t = Transpose(h)  a = Neg(t)  u = Transpose(a)  y = Cast<to=1>(u) }"""),
    "a stale shape in a body": lambda: parse("""
        g (float[N,16] x) => (float[2,N,16] y) <int64 trips = {2}, bool always = {1}> {
            rows = Loop(trips, always) <body = body (int64 i, bool go) => (bool more, float[2,16] row) {
                more = Identity(go)  row = Neg(x) }>
            a = Sin(rows)  y = Cos(a) }"""),
    "shape inference that the kernel contradicts": lambda: parse("""
        g (float[N,16] x) => (float[] y) <int64[4] image = {-1, 1, 4, 4}> {
            r = Reshape(x, image)  p = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(r)
            a = Sin(p)  y = Cos(a) }"""),
    "a long list of sizes": lambda: parse(
        """g (float[N,16] x) => (float[N,1] y) <int64[2] times = {1, 16}, int64 at = {200}> {
            wide = Tile(x, times)  parts = SplitToSequence<axis=1>(wide, sizes)  p = SequenceAt(parts, at)
            y = Sin(p) }""",
        weights={"sizes": np.ones(256, np.int64)},
    ),
    "an integer divisor": lambda: parse("""
        g (float[N,16] x) => (int64[N,16] y) {
            a = Exp(x)  up = Ceil(a)  d = Cast<to=7>(up)  n = Size(x)  y = Div(n, d) }"""),
    "sparse weights": with_sparse_weight,
    "unsorted and dead nodes": unsorted,
    "untyped and repeated outputs": with_untyped_and_repeated_outputs,
    "stale shapes": with_stale_shapes,
}


def check_bundle(bundle, model, folder, requests=(X, LARGER_BATCH)):
    for request in requests:
        expected = Reference(model)(request)
        assert_same(run(bundle, request, folder), expected, tolerance=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_a_cut_after_any_tensor_keeps_the_answers(case, tmp_path):
    proto = CASES[case]()
    model = save(proto, tmp_path / "model.onnx")
    np.savez(tmp_path / "sample.npz", **X)
    made = 0
    for tensor in [name for node in proto.graph.node for name in node.output if name]:
        bundle = tmp_path / f"after {tensor}"
        done = sluice(
            "partition", model, "--cut", tensor, "--input", tmp_path / "sample.npz", "-o", bundle, code=None
        )
        if done.returncode != 0:
            assert "would be empty" in done.stderr or tensor == "dead", done.stderr
            assert not bundle.exists()
            continue
        made += 1
        assert len(manifest(bundle)["stages"]) == 2
        check_bundle(bundle, model, tmp_path)
    assert made >= 2


@pytest.mark.parametrize("case", CASES)
def test_planned_stages_keep_the_answers_in_plain_onnxruntime_too(case, tmp_path):
    model, bundle = save(CASES[case](), tmp_path / "model.onnx"), tmp_path / "bundle"
    done = sluice("partition", model, "--stages", 3, "--shape", "x=2x16", "-o", bundle, "--json")
    assert "warning" not in done.stderr
    result = json.loads(done.stdout)
    assert len(result["stages"]) == 3
    assert [i["name"] for i in result["inputs"]] == ["x"]
    check_bundle(bundle, model, tmp_path)
    if "8-bit" not in case:  # which the Python binding cannot pass on
        assert_same(run_bundle_in_plain_onnxruntime(bundle, X), Reference(model)(X))


def cut(model, folder, *tensors):
    bundle = folder / "bundle"
    sluice("partition", save(model, folder / "model.onnx"), *(f"--cut={t}" for t in tensors), "-o", bundle)
    return bundle


def test_weights_and_constants_are_copied_and_never_streamed(tmp_path):
    first, second = stage_models(cut(CASES["shared weights and constants"](), tmp_path, "c"))
    assert [i.name for i in second.graph.input] == ["c"]
    assert all("w" in [t.name for t in stage.graph.initializer] for stage in (first, second))


def test_symbols_scalars_and_unknown_ranks_cross_as_they_are(tmp_path):
    second = stage_models(cut(CASES["stale shapes"](), tmp_path, "b"))[1]
    assert [(d.dim_param, d.dim_value) for d in second.graph.input[0].type.tensor_type.shape.dim] == [
        ("N", 0),
        ("", 16),
    ]
    stages = sluice_json("inspect", cut(CASES["unknown ranks and scalars"](), tmp_path, "m"))["stages"]
    assert {i["name"]: i["shape"] for i in stages[1]["inputs"]} == {"a": None, "m": []}


def test_a_weight_listed_as_an_input_is_a_default(tmp_path):
    model = parse(
        """g (float[N,16] x, float[16,16] w) => (float[N,16] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }""",
        ir=7, opset=13, weights=W,
    )  # fmt: skip
    bundle = cut(model, tmp_path, "b")
    assert [stage.ir_version for stage in stage_models(bundle)] == [7, 7]
    check_bundle(bundle, tmp_path / "model.onnx", tmp_path, [X, {**X, "w": floats(16, 16, seed=1)}])


def test_an_unread_input_is_still_an_input(tmp_path):
    bundle = cut(
        "g (int64[1] spare, float[N,16] x) => (float[N,16] y) { a = Sin(x) y = Cos(a) }", tmp_path, "a"
    )
    assert [i["name"] for i in sluice_json("inspect", bundle)["inputs"]] == ["spare", "x"]
    check_bundle(bundle, tmp_path / "model.onnx", tmp_path, [{**X, "spare": np.array([1])}])


def test_an_empty_optional_crosses(tmp_path):
    model = parse("""
        g (float[N,16] x, optional(float[16]) extra) => (float[N,16] y) {
            o = Identity(extra)  a = Sin(x)  has = OptionalHasElement(o)
            y = If(has) <then_branch = t () => (float[N,16] p) { v = OptionalGetElement(o) p = Add(a, v) },
                         else_branch = e () => (float[N,16] q) { q = Neg(a) }> }""")
    bundle = cut(model, tmp_path, "o")
    assert_same(run(bundle, X, tmp_path), {"y": -np.sin(X["x"])})
    assert_same(run(bundle, {**X, "extra": floats(16)}, tmp_path), {"y": np.sin(X["x"]) + floats(16)})


def test_maps_come_out_in_parts(tmp_path):
    model = """g (float[N,2] x) => (seq(map(int64, float)) scores) {
        a = Sin(x)  scores = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(a) }"""
    x = floats(1, 2)
    expected = {"scores/0/keys": np.array([7, 9]), "scores/0/values": np.sin(x[0])}
    assert_same(run(cut(model, tmp_path, "a"), {"x": x}, tmp_path), expected)


def test_sequence_and_map_inputs(tmp_path):
    model = """g (seq(float[2]) items, map(string, float) named) => (float[1,2] y) <int64 one = {1}> {
        a = SequenceAt(items, one)  v = ai.onnx.ml.DictVectorizer<string_vocabulary=["p", "q"]>(named)  y = Add(a, v) }"""
    request = {"items": [floats(2), floats(2, seed=1)], "named": {"q": 3.0}}
    bundle = cut(model, tmp_path, "a")
    assert_same(run_bundle_in_plain_onnxruntime(bundle, request), Reference(tmp_path / "model.onnx")(request))
    assert "input 'items' is not a plain tensor" in refusal("serve", bundle, "--http", "127.0.0.1:0")


def test_random_operators_run_once_and_are_exempt_from_equality(tmp_path):
    model = save(
        """g (float[2,16] x) => (float[2,16] same, float[2,16] noisy, float[2,16] plain) {
            noise = RandomNormal<shape=[2,16]>()  a = Add(x, noise)  plain = Sin(x)
            noisy = Abs(noise)  b = Sub(a, noise)  same = Identity(b) }""",
        tmp_path / "model.onnx",
    )
    result = json.loads(sluice("partition", model, "--cut", "a", "-o", tmp_path / "bundle", "--json").stdout)
    assert result["check"]["random_outputs"] == ["noisy", "same"]
    answer = run(tmp_path / "bundle", X, tmp_path)
    assert_same({"same": answer["same"]}, {"same": X["x"]})  # both stages saw the same noise
    assert answer["noisy"].std() > 0.1


def test_stages_that_differ_from_the_uncut_model_are_not_written(tmp_path):
    """The engine computes half-precision chains in float, so this cut adds a rounding that the model amplifies."""
    model = """g (float16[2,16] x) => (float16[2,16] y) <float large = {2000}> {
        k = Cast<to=10>(large)  a = Add(x, k)  y = Sub(a, k) }"""
    proto = parse(model)
    proto.graph.node.extend(
        [helper.make_node("Identity", ["x"], ["gone"]), helper.make_node("Neg", ["gone"], ["z"])]
    )
    proto.graph.output.append(helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT16, [2, 16]))
    error = refusal(
        "partition", save(proto, tmp_path / "m.onnx"), "--cut=gone", "--cut=a", "-o", tmp_path / "bundle"
    )
    assert "'a' crosses a cut as FP16" in error
    assert "do not match the uncut model: output 'y' differs" in error
    assert not (tmp_path / "bundle").exists()


def test_a_cut_in_a_half_precision_chain_keeps_its_range(tmp_path):
    model = "g (float16[2,16] x) => (float16[2,16] y) { p = Mul(x, x) m = ReduceMean(p) s = Sqrt(m) y = Div(x, s) }"
    bundle = cut(model, tmp_path, "p")
    check_bundle(bundle, tmp_path / "model.onnx", tmp_path, [{"x": (400 * X["x"]).astype(np.float16)}])


def test_a_sample_avoids_dividing_by_zero(tmp_path):
    bundle = cut("g (int64[64] a, int64[64] b) => (int64[64] y) { q = Div(a, b) y = Neg(q) }", tmp_path, "q")
    check_bundle(bundle, tmp_path / "model.onnx", tmp_path, [{"a": np.arange(64), "b": np.full(64, 3)}])


def test_a_name_in_brackets_is_one_name(tmp_path):
    bundle = cut('g (float[2] x) => (float[2] y) { "[a,b]" = Sin(x) y = Cos("[a,b]") }', tmp_path, "[a,b]")
    assert manifest(bundle)["stages"]["stage1"]["inputs"] == {"[a,b]": "stage0.[a,b]"}


def test_a_deep_graph_does_not_overflow_the_stack(tmp_path):
    proto = parse("g (float[2] t0) => (float[2] t50000) {}")
    proto.graph.node.extend(helper.make_node("Sin", [f"t{i}"], [f"t{i + 1}"]) for i in reversed(range(50000)))
    assert sluice_json("inspect", save(proto, tmp_path / "model.onnx"))["stages"][0]["node_count"] == 50000


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("body", "flags", "message"),
    [
        ("a = Add(x, b) b = Sin(a) y = Cos(b)", [], "the graph has a cycle"),
        ("a = Sin(x) a = Cos(x) y = Neg(a)", [], "two nodes write the tensor 'a'"),
        ("a = Sin(x) y = Nonsense(a)", [], "Nonsense"),
        ("hidden = Sin(x) y = Cos(hidden)", ["--cut=hiden"], "did you mean 'hidden'?"),
        ("a = Sin(x) y = Cos(a)", ["--cut=y"], "the stage after it would be empty"),
        ("a = Sin(x) y = Cos(a)", ["--stages=3"], "cannot be cut into 3 stages"),
        (
            "a = Sin(x) y = Cos(a)",
            ["--shape=x=2x5"],
            "input 'x' has shape [2, 5], but the model takes FP32 [N, 16]",
        ),
        ("a = Sin(x) y = Cos(a)", ["--shape=y=2x16"], "the model has no input 'y'"),
        ("s = Constant<value_ints=[7,16]>() y = Reshape(x, s)", [], "give a typical shape with --shape"),
    ],
)
def test_what_cannot_be_cut_is_explained(body, flags, message, tmp_path):
    model = save(f"g (float[N,16] x) => (float[M,16] y) {{ {body} }}", tmp_path / "model.onnx")
    assert message in refusal("partition", model, *flags, "-o", tmp_path / "bundle")
    if "Nonsense" in body:
        assert message in refusal("export", model, "-o", tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()
