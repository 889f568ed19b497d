"""OpenVINO as an engine. Its answers and errors must be those of plain ONNX Runtime."""

import random
import re
import shutil

import numpy as np
import pytest
import yaml
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from service_support import post, write_config
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import SLUICE, Daemon, read_while_alive, sluice_json
from support import (
    CPUS,
    SANITIZED,
    floats,
    manifest,
    needs_two_cpus,
    parse,
    refusal,
    save,
    save_layers,
    sluice,
)

OPENVINO = "--engine=openvino"
FALLBACK = "a request goes to ONNX Runtime"


def run_all(source, requests, folder, *flags):
    """The answers of `sluice run`, and its log."""
    shutil.rmtree(folder / "in", ignore_errors=True)
    (folder / "in").mkdir()
    for number, request in enumerate(requests):
        np.savez(folder / f"in/{number}.npz", **request)
    log = sluice("run", source, "--input-dir", folder / "in", "-o", folder / "out", "-v", *flags).stderr
    return [dict(np.load(folder / f"out/{number}.npz")) for number in range(len(requests))], log


def assert_runs_in_openvino(source, model, requests, folder, *flags):
    answers, log = run_all(source, requests, folder, *flags)
    assert "ONNX Runtime" not in log.replace("ONNX Runtime: ", "").replace("ONNX Runtime's", "")
    for answer, request in zip(answers, requests, strict=True):
        assert_same(answer, Reference(model)(request))


def engines_of(*arguments):
    return [stage["engine"] for stage in sluice_json("inspect", *arguments)["stages"]]


def save_encoder(path):
    """It looks up tokens, attends with a mask, works out its shapes, and normalises by hand, twice."""
    layer = """s{i} = Shape(h{i})  n{i} = Slice(s{i}, zero, two)  split{i} = Concat<axis=0>(n{i}, heads)
        p{i} = MatMul(h{i}, w{i})  r{i} = Reshape(p{i}, split{i})  q{i} = Transpose<perm=[0,2,1,3]>(r{i})
        k{i} = Transpose<perm=[0,2,3,1]>(r{i})  scores{i} = MatMul(q{i}, k{i})  masked{i} = Add(scores{i}, bias)
        soft{i} = Softmax(masked{i})  v{i} = MatMul(soft{i}, q{i})  t{i} = Transpose<perm=[0,2,1,3]>(v{i})
        a{i} = Reshape(t{i}, s{i})  mean{i} = ReduceMean(a{i}, last)  d{i} = Sub(a{i}, mean{i})  sq{i} = Mul(d{i}, d{i})
        var{i} = ReduceMean(sq{i}, last)  safe{i} = Add(var{i}, epsilon)  sd{i} = Sqrt(safe{i})  h{j} = Div(d{i}, sd{i})"""
    text = f"""g (int64[N,T] ids, int64[N,T] mask) => (float[N,T,32] h2)
        <int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[2] heads = {{4, 8}}, int64[1] last = {{-1}}, int64[2] middle = {{1, 2}},
         float one = {{1}}, float least = {{-3.4e38}}, float epsilon = {{1e-5}}> {{
        h0 = Gather(table, ids)  seen = Cast<to=1>(mask)  hidden = Sub(one, seen)  low = Mul(hidden, least)  bias = Unsqueeze(low, middle)
        {layer.format(i=0, j=1)} {layer.format(i=1, j=2)} }}"""
    weights = {"table": floats(50, 32), "w0": floats(32, 32) / 6, "w1": floats(32, 32, seed=1) / 6}
    return save(parse(text, weights=weights), path)


def tokens(rows, length):
    ids = np.random.default_rng(length).integers(0, 50, (rows, length))
    return {"ids": ids, "mask": (np.arange(length) < np.arange(1, rows + 1)[:, None] * 3).astype(np.int64)}


@pytest.mark.parsers
@pytest.mark.parametrize(
    "flags", [[], ["--stages=2"], ["--stages=1", "--device=cpu"], ["--device=openvino:cpu"]]
)
def test_an_encoder_is_cut_around_its_lookups_and_runs_at_any_size(flags, tmp_path):
    model = save_encoder(tmp_path / "m.onnx")
    stages = sluice_json("export", model, OPENVINO, *flags, "-o", tmp_path / "m")["stages"]
    assert stages[0]["engine"] == "onnxruntime"
    assert stages[-1]["engine"] == "openvino"
    assert [stage["name"] for stage in stages] == [f"stage{i}" for i in range(len(stages))]
    assert "openvino:CPU" not in stages[0]["devices"]
    requests = [tokens(*size) for size in [(1, 5), (3, 9), (1, 5), (2, 1), (1, 40)]]
    assert_runs_in_openvino(tmp_path / "m", model, requests, tmp_path)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("g (int64[1] v, float[2,2] x) => (int64[1] z, float[2,2] y) { z = Add(v, v)", np.array([2**40])),
        (
            "g (double[1] v, float[2,2] x) => (double[1] z, float[2,2] y) { z = Add(v, v)",
            np.array([1 + 1e-12]),
        ),
        (
            "g (float[1] v, float[2,2] x) => (float[1] z, float[2,2] y) { l = Log(v)  z = Relu(l)",
            np.float32([-1]),
        ),
        (
            "g (float[1] v, float[2,2] x) => (float[1] z, float[2,2] y) { l = Sqrt(v)  z = Relu(l)",
            np.float32([-1]),
        ),
        (
            "g (float[1] v, float[2,2] x) => (float[1] z, float[2,2] y) { l = Div(v, v)  z = Relu(l)",
            np.float32([0]),
        ),
        (
            "g (float[2] v, float[2,2] x) => (float[2] z, float[2,2] y) { l = LayerNormalization<epsilon=0.0>(v, v)  z = Relu(l)",
            np.float32([1, 1]),
        ),
        (
            "g (float[2] v, float[2,2] x) => (float[2,2] z, float[2,2] y) { l = BatchNormalization(x, v, v, v, v)  z = Relu(l)",
            np.float32([-1, -1]),
        ),
        (
            "g (float[N] v, float[2,2] x) => (int64[2] z, float[2,2] y) <int64[2] p = {0, 1}, int64 big = {1099511627776}> { s = Shape(v)  z = Pad(s, p, big)",
            np.float32([0]),
        ),
        (
            "g (float[N] v, float[2,2] x) => (int64[1] z, float[2,2] y) <int64[1] big = {1099511627776}> { s = Shape(v)  z = Add(s, big)",
            np.float32([0]),
        ),
        (
            "g (float[N] v, float[2,2] x) => (int64[1] z, float[2,2] y) <int64[1] big = {8000000}> { s = Shape(v)  z = Mul(s, big)",
            np.zeros(1000, np.float32),
        ),
    ],
)
def test_what_it_would_narrow_or_hide_stays_in_onnx_runtime(text, value, tmp_path):
    model, request = save(text + " y = MatMul(x, x) }", tmp_path / "m.onnx"), {"v": value, "x": floats(2, 2)}
    (answer,), _ = run_all(model, [request], tmp_path, OPENVINO)
    wanted = Reference(model)(request)
    np.testing.assert_array_equal(answer["z"], wanted["z"])
    np.testing.assert_allclose(answer["y"], wanted["y"], rtol=1e-5)


@pytest.mark.threads
def test_bad_indices_and_shapes_get_onnx_runtimes_errors_and_the_daemon_goes_on(tmp_path):
    model = save_encoder(tmp_path / "m.onnx")
    bad = [tokens(1, 5) | {"ids": np.full((1, 5), 50)}, tokens(1, 5) | {"mask": np.ones((1, 7), np.int64)}]
    with Daemon(model, OPENVINO, "--name=m") as daemon:
        replies = [post(daemon, "m", request) for request in bad]
        assert [status for status, _ in replies] == [400, 400]
        assert "out of data bounds" in str(replies[0][1])
        assert "sizes 5 and 7 do not match" in str(replies[1][1])
        requests = [tokens(1 + i % 3, 1 + i % 7) for i in range(40)]
        for answer, request in zip(infer_all(daemon.address, "m", requests, 4), requests, strict=True):
            assert_same(answer, Reference(model)(request))


@pytest.mark.parsers
def test_a_nan_an_infinity_or_an_overflow_gets_onnx_runtimes_answer(tmp_path):
    text = "g (float[N,70] x) => (float[N,70] y) { m = MatMul(x, w)  s = Mul(m, m)  d = Sub(s, s)  e = Add(d, m)  y = Relu(e) }"
    model = save(parse(text, weights={"w": floats(70, 70)}), tmp_path / "m.onnx")
    assert engines_of(model, OPENVINO) == ["openvino"]
    requests = [{"x": floats(2, 70)} for _ in range(5)] + [{"x": floats(0, 70)}]
    for request, (place, value) in zip(
        requests, [(0, np.nan), (139, np.nan), (70, np.inf), (3, -1e30)], strict=False
    ):
        request["x"].flat[place] = value
    answers, log = run_all(model, requests, tmp_path, OPENVINO)
    assert log.count(FALLBACK) == 5
    for answer, request in zip(answers, requests, strict=True):
        np.testing.assert_allclose(answer["y"], Reference(model)(request)["y"], atol=1e-4)
    assert all(np.isnan(answer["y"]).any() for answer in answers[:4])


ODD_SIZES = [
    ("y = Add(x, A)", {"A": floats(5)}, (2, 1, 5), (2, 1, 6)),
    ("y = MatMul(x, A)", {"A": floats(8, 3)}, (1, 2, 8), (1, 2, 9)),
    ("y = Conv(x, A)", {"A": floats(4, 2, 3)}, (1, 2, 5), (1, 2, 2)),
    ("y = MaxPool<kernel_shape=[3], strides=[2]>(x)", {}, (1, 2, 5), (1, 2, 2)),
    ("s = Squeeze(x, A)  y = Relu(s)", {"A": np.array([1])}, (2, 1, 4), (2, 3, 4)),
    (
        "s = Slice(x, A, B, A)  y = GlobalMaxPool(s)",
        {"A": np.array([2]), "B": np.array([99])},
        (1, 2, 5),
        (1, 2, 1),
    ),
    ("y = Pad(x, A)", {"A": np.array([0, 0, -2, 0, 0, 3])}, (1, 1, 5), (1, 1, 2)),
    ("f = Flatten(x)  y = Gemm(f, A, B)", {"A": floats(4, 4), "B": floats(3, 4)}, (3, 1, 4), (1, 1, 4)),
]


@pytest.mark.parametrize("cpus", [CPUS[:1], CPUS[:2]], ids=len)
def test_an_odd_size_after_good_ones_gets_onnx_runtimes_answer_or_error(cpus, tmp_path):
    files = [
        save(parse(f"g (float[N,C,T] x) => (y) {{ {body} }}", weights=weights), tmp_path / f"{number}.onnx")
        for number, (body, weights, _, _) in enumerate(ODD_SIZES)
    ]
    keys = {"engine": "openvino", "site": "worker", "devices": ["cpu:" + ",".join(map(str, cpus))]}
    with Daemon(
        "--config", write_config(tmp_path, {file.stem: {"source": file, **keys} for file in files})
    ) as daemon:
        for file, (body, _, good, odd) in zip(files, ODD_SIZES, strict=True):
            for size in (good, (2 * good[0], *good[1:]), odd, good):
                request = {"x": floats(*size)}
                status, reply = post(daemon, file.stem, request)
                try:
                    wanted = Reference(file)(request)["y"]
                except (Fail, InvalidArgument, RuntimeException):
                    assert status == 400, (body, size)
                    continue
                (output,) = reply["outputs"]
                found = np.reshape(output["data"], output["shape"])
                np.testing.assert_allclose(found, wanted.astype(float), atol=1e-5, strict=True, err_msg=body)


def random_node(choose, opset):
    """A node that reads x, which is [N,4,H,W], and its constants."""

    def pair(*choices):
        return [choose.choice(choices) for _ in range(2)]

    def axes(op, values, attributes=""):
        if opset >= (13 if op in ("ReduceSum", "Unsqueeze") else 18):
            return f"{op}<{attributes}>(x, A)".replace("<>", ""), {"A": np.array(values)}
        return f"{op}<axes={values}{attributes and ', '}{attributes}>(x)", {}

    kernel, strides, group = pair(1, 2, 3), pair(1, 2, 3), choose.choice([1, 2, 4])
    pads = [choose.randrange(size) for size in 2 * kernel]
    automatic = ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"']
    padding = choose.choice([f"pads={pads}", *automatic])
    pooling = f"kernel_shape={kernel}, strides={strides}, pads={pads}"
    window = f"kernel_shape={kernel}, strides={strides}, {padding}"
    bounds = [choose.choice([-(2**62), -20, -3, 0, 1, 4, 2**63 - 1]) for _ in range(2)]
    channels = {name: np.abs(floats(4, seed=seed)) for seed, name in enumerate("ABCD")}
    mode = choose.choice(
        [
            'mode="linear"',
            'coordinate_transformation_mode="asymmetric", nearest_mode="floor"',
            'mode="nearest"',
        ]
    )
    return choose.choice(
        [
            (f"Conv<{window}, group={group}>(x, A)", {"A": floats(8, 4 // group, *kernel)}),
            (f"Conv<pads={pads}, dilations={pair(1, 2)}>(x, A)", {"A": floats(3, 4, *kernel)}),
            (f"ConvTranspose<{window}, group={group}>(x, A)", {"A": floats(4, 2, *kernel)}),
            (f"MaxPool<{pooling}, ceil_mode={choose.choice([0, 0, 1])}>(x)", {}),
            (f"AveragePool<{pooling}, count_include_pad={choose.randrange(2)}>(x)", {}),
            (f"Softmax<axis={choose.randrange(-4, 4)}>(x)", {}),
            (f"Flatten<axis={choose.randrange(-4, 5)}>(x)", {}),
            (f"Transpose<perm={choose.sample(range(4), 4)}>(x)", {}),
            (
                f"{choose.choice(['Abs', 'Erf', 'GlobalAveragePool', 'GlobalMaxPool', 'Neg', 'Sigmoid', 'Tanh'])}(x)",
                {},
            ),
            (
                f"{choose.choice(['HardSigmoid', 'LeakyRelu'])}<alpha={choose.choice([0.01, 0.3, 1.5])}>(x)",
                {},
            ),
            (
                f"{choose.choice(['Add', 'Sub', 'Mul', 'Div', 'Max', 'Min'])}(x, A)",
                {"A": floats(*choose.choice([(4, 1, 1), (1,), (1, 1, 4, 1, 1)]))},
            ),
            ("Pow(x, A)", {"A": np.float32(choose.choice([2, 3]))}),
            ("Clip(x, A, B)", {"A": np.float32(choose.choice([-1, 0])), "B": np.float32(0.5)}),
            ("BatchNormalization(x, A, B, C, D)", channels),
            ("InstanceNormalization(x, A, B)", {name: channels[name] for name in "AB"}),
            (
                "Pad(x, A, B)",
                {"A": np.array([0, 0, *pair(-1, 0, 2), 0, 0, *pair(-1, 0, 1)]), "B": np.float32(2)},
            ),
            (f"Resize<{mode}>(x, A, B)", {"A": np.float32([]), "B": np.float32([1, 1, *pair(1, 2, 4, 1.5)])}),
            (f"Gather<axis={choose.randrange(3)}>(x, A)", {"A": np.array(choose.choice([0, -1, [0, 0]]))}),
            (
                "Slice(x, A, B, C, D)",
                dict(
                    zip(
                        "ABCD",
                        np.array([*bounds, choose.randrange(4), choose.choice([1, 2, -1])])[:, None],
                        strict=True,
                    )
                ),
            ),
            axes(
                choose.choice(["ReduceMean", "ReduceSum", "ReduceL2"]),
                choose.sample(range(-4, 0), 2),
                f"keepdims={choose.randrange(2)}",
            ),
            axes("Unsqueeze", [choose.randrange(-5, 5)]),
        ]
    )


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_every_random_node_equals_onnx_runtimes(opset, tmp_path):
    choose, nodes = random.Random(opset), []
    for number in range(120):
        text, constants = random_node(choose, opset)
        nodes.append((f"y{number} = " + re.sub(r"\b([ABCD])\b", rf"\g<1>{number}", text), constants))

    def model_of(name, numbers):
        weights = {f"{key}{number}": value for number in numbers for key, value in nodes[number][1].items()}
        outputs, body = (
            ", ".join(f"y{number}" for number in numbers),
            " ".join(nodes[number][0] for number in numbers),
        )
        return save(
            parse(
                f"g (float[N,4,H,W] input) => ({outputs}) {{ x = Conv(input, mix) {body} }}",
                opset=opset,
                weights=weights | {"mix": floats(4, 4, 1, 1)},
            ),
            tmp_path / name,
        )

    model = model_of("m.onnx", range(len(nodes)))
    stages = sluice_json("inspect", model, OPENVINO)["stages"]
    assert stages[0]["engine"] == "openvino"
    assert stages[0]["node_count"] > 80
    requests = [{"input": floats(*size)} for size in [(1, 4, 9, 8), (2, 4, 7, 11), (3, 4, 6, 6)]]
    answers, log = run_all(model, requests, tmp_path, OPENVINO)
    assert FALLBACK not in log
    for answer, request in zip(answers, requests, strict=True):
        for name, wanted in Reference(model)(request).items():
            np.testing.assert_allclose(
                answer[name], wanted, rtol=1e-4, atol=1e-4, strict=True, err_msg=nodes[int(name[1:])][0]
            )


def cpus_of_busy_threads(daemon):
    def ticks():
        return {
            thread: sum(map(int, read_while_alive(thread / "stat").rpartition(")")[2].split()[11:13]))
            for thread in daemon.threads()
        }

    requests = [{"t0": floats(2048, 256)}] * 8
    infer_all(daemon.address, "m", requests[:2], 2)
    before = ticks()
    infer_all(daemon.address, "m", requests, 2)
    used = {thread: count - before.get(thread, 0) for thread, count in ticks().items()}
    busy = [thread for thread, count in used.items() if count > max(used.values()) / 3]
    return sorted(
        re.search(r"Cpus_allowed_list:\s*(.*)", (thread / "status").read_text())[1] for thread in busy
    )


@needs_two_cpus
@pytest.mark.skipif(SANITIZED, reason="the daemon's own threads are busy too")
@pytest.mark.parametrize("devices", [["{1}"], ["{0},{1}"], ["{0}", "{1}"]])
def test_it_computes_on_the_stages_own_cores(devices, tmp_path):
    flags = [f"--device=cpu:{device.format(*CPUS)}" for device in devices]
    with Daemon(save_layers(tmp_path / "m.onnx", 24), OPENVINO, "--stages=1", "--name=m", *flags) as daemon:
        # Replicas share OpenVINO's threads, so one replica may have been the last to use both.
        looks = (cpus_of_busy_threads(daemon) for _ in range(10))
        assert sorted(",".join(devices).format(*CPUS).split(",")) in looks


@needs_two_cpus
@pytest.mark.skipif(SANITIZED, reason="memory")
def test_replicas_share_their_weights(tmp_path):
    weights = {"w": floats(4096, 4096)}
    model = save(
        parse("g (float[4,4096] x) => (float[4,4096] y) { y = MatMul(x, w) }", weights=weights),
        tmp_path / "m.onnx",
    )
    memory = []
    for cpus in (CPUS[:1], CPUS[:2]):
        with Daemon(
            model, OPENVINO, "--stages=1", "--name=m", *(f"--device=cpu:{cpu}" for cpu in cpus)
        ) as daemon:
            infer_all(daemon.address, "m", [{"x": floats(4, 4096)}] * 8, 4)
            memory.append(daemon.memory_bytes())
    assert memory[1] - memory[0] < weights["w"].nbytes / 4


def test_a_request_that_would_take_all_memory_is_refused(tmp_path):
    text = "g (float[N,1] x) => (float[N,1] y) { t = Transpose(x)  m = MatMul(x, t)  s = Softmax(m)  y = MatMul(s, x) }"
    with Daemon(save(text, tmp_path / "m.onnx"), OPENVINO, "--name=m") as daemon:
        status, reply = post(daemon, "m", {"x": floats(200_000, 1)})
        assert status in (400, 413), reply
        assert "memory" in str(reply)
        assert post(daemon, "m", {"x": floats(20, 1)})[0] == 200


@pytest.fixture
def without_openvino(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "libonnxruntime.so").symlink_to(SLUICE.with_name("libonnxruntime.so"))
    return lambda: monkeypatch.setattr("support.SLUICE", shutil.copy(SLUICE, folder))


def test_a_bundle_runs_where_its_engine_is_missing_and_says_so(without_openvino, tmp_path):
    model = save_encoder(tmp_path / "m.onnx")
    sluice("export", model, OPENVINO, "--precision=bf16", "-o", tmp_path / "m")
    recorded = [
        {key: stage.get(key) for key in ("engine", "precision")}
        for stage in manifest(tmp_path / "m")["stages"].values()
    ]
    assert recorded == [{"engine": None, "precision": None}, {"engine": "openvino", "precision": "bf16"}]
    without_openvino()
    (answer,), log = run_all(tmp_path / "m", [tokens(2, 6)], tmp_path)
    assert_same(answer, Reference(model)(tokens(2, 6)))
    assert "stage 'stage1' runs in onnxruntime, and not in openvino: OpenVINO is not installed" in log
    assert "stage 'stage1' runs in fp32" in log
    assert "sluice-openvino" in sluice("devices").stdout
    assert "sluice-openvino" in refusal("profile", model, "--device=openvino:GPU")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_precision_is_used_where_the_cpu_has_it_and_otherwise_said_to_be_missing(precision, tmp_path):
    model, request = save_layers(tmp_path / "m.onnx", 3), {"t0": floats(8, 256)}
    cpu = next(
        each for each in sluice_json("devices")["openvino"]["devices"] if each["device"] == "openvino:CPU"
    )
    (answer,), log = run_all(model, [request], tmp_path, f"--precision={precision}")
    error = assert_same(answer, Reference(model)(request), tolerance=0.05)
    has_it = precision in cpu["precisions"]
    assert (error > 1e-4) == has_it
    assert ("runs in fp32" not in log) == has_it


def test_a_model_with_nothing_for_it_says_why(tmp_path):
    model = save("g (int64[2] x) => (int64[2] y) { y = Add(x, x) }", tmp_path / "m.onnx")
    assert (
        "not in openvino, because of the Add that writes 'y': 'x' would be narrowed"
        in sluice("inspect", model, OPENVINO).stderr
    )
    assert engines_of(model, OPENVINO) == ["onnxruntime"]


@pytest.mark.parsers
def test_files_name_engines_and_mistakes_are_explained(tmp_path):
    model = save_encoder(tmp_path / "m.onnx")
    stage = {"model": "m.onnx", "engine": "OpenVINO", "inputs": {"ids": "input.ids", "mask": "input.mask"}}
    file = tmp_path / "p.yaml"
    file.write_text(yaml.safe_dump({"stages": {"embed": stage}, "outputs": {"h2": "embed.h2"}}))
    assert [each["name"] for each in sluice_json("inspect", file)["stages"]] == [
        "embed-stage0",
        "embed-stage1",
    ]
    assert engines_of(file) == ["onnxruntime", "openvino"]
    assert engines_of(file, "--engine=onnxruntime") == ["onnxruntime"]
    file.write_text(file.read_text().replace("OpenVINO", "openvine"))
    assert re.search(r"p\.yaml:\d+.*stage 'embed'.*did you mean 'openvino'", refusal("inspect", file))
    assert "did you mean 'openvino'" in refusal("inspect", model, "--engine=openvine", code=2)
    assert "openvino:NOTHING is not available" in refusal("profile", model, "--device=openvino:nothing")
    config = write_config(tmp_path, {"m": {"source": str(model), "engine": "openvino", "max_batch": 4}})
    with Daemon("--config", config) as daemon:
        requests = [tokens(1, 4) | {"ids": np.full((1, 4), i)} for i in range(16)]
        for answer, request in zip(infer_all(daemon.address, "m", requests, 8), requests, strict=True):
            assert_same(answer, Reference(model)(request))


def test_cores_and_its_own_devices_share_a_plan(tmp_path):
    model, flags = save_layers(tmp_path / "m.onnx"), [f"--device=cpu:{CPUS[0]}", "--device=openvino:CPU"]
    plan = sluice_json("partition", model, *flags, "--stages=2", "--shape=t0=64x256", "-o", tmp_path / "m")
    assert [(stage["devices"], stage["engine"]) for stage in plan["stages"]] == [
        ([f"cpu:{CPUS[0]}"], "onnxruntime"),
        (["openvino:CPU"], "openvino"),
    ]
    assert_runs_in_openvino(tmp_path / "m", model, [{"t0": floats(5, 256)}], tmp_path)
