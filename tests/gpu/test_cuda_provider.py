"""ONNX Runtime's real CUDA provider on the null GPU, which shows what it asks of a GPU and computes nothing.

Every test here also shows that the host touches no device memory, since the process would die of that.
"""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from gpu_support import CUDA_ONNXRUNTIME, FIRST, NULL_GPU, save_skipping_model
from service_support import status_of, write_config
from sluice_tools.client import infer_all
from sluice_tools.program import Daemon, sluice_json
from support import call, connect, floats, json_request, manifest, parse, raw_request, refusal, save, sluice

ON_GPU = ["--device=cuda:0", "--stages=1"]
ONCE = ["--device=cuda:0", "--stages=1", "--seconds=0.01"]


def save_convolutions(path, element="float", op="Conv"):
    """Two of them, with 36 KiB of weights each in FP32, and a small bias."""
    text = f"g ({element}[N,32,4,4] x) => ({element}[N,32,4,4] y) {{ a = {op}<pads=[1,1,1,1]>(x, v, bias) b = Relu(a) y = {op}<pads=[1,1,1,1]>(b, w) }}"
    dtype = np.float16 if element == "float16" else np.float32
    weights = {name: floats(32, 32, 3, 3, seed=seed).astype(dtype) / 17 for seed, name in enumerate("vw")}
    return save(parse(text, weights=weights | {"bias": floats(32).astype(dtype)}), path)


def save_rounding_model(path):
    """Cut after a, b and c, its tensors skip stages. It ends with a Round, so any answer passes for a GPU's."""
    model = onnx.load(save_skipping_model(path))
    model.graph.node[-1].output[0] = "unrounded"
    model.graph.node.append(onnx.helper.make_node("Round", ["unrounded"], ["y"]))
    del model.graph.output[1]
    return save(model, path)


def images(rows):
    return {"x": floats(rows, 32, 4, 4)}


def test_the_null_gpu_counts_stream_0_and_kills_a_host_that_reads_its_memory(null_gpu):
    script = """import ctypes
cuda, memory = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
cuda.cudaMalloc(ctypes.byref(memory), ctypes.c_size_t(64))
cuda.cudaMemset(memory, 0, ctypes.c_size_t(64))
ctypes.string_at(memory, 1)"""
    if NULL_GPU.parents[2].name != "release":
        pytest.skip("Python cannot load a sanitized library")
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGSEGV
    assert null_gpu.counts()["stream 0"] == 1


def test_pinned_memory_is_flat_over_100000_requests_to_a_concat_of_unequal_inputs(null_gpu, tmp_path):
    """Newer providers need no pinned scratch for a Concat of up to 32 inputs, so this one has 34."""
    text = (
        f"g (float[N,2] a, float[N,3] b) => (float[N,85] y) {{ y = Concat<axis=1>({', '.join('ab' * 17)}) }}"
    )
    model = save(text, tmp_path / "m.onnx")
    body = json.dumps(json_request({"a": floats(1, 2), "b": floats(1, 3)})).encode()

    def send(count):
        with connect(daemon) as connection:
            for _ in range(count // 50):
                connection.sendall(raw_request("m", body) * 50)
                replies = b""
                while replies.count(b"]}]}") < 50:
                    replies += connection.recv(1 << 16)
                    assert b"error" not in replies

    with Daemon(model, *ON_GPU) as daemon, ThreadPoolExecutor(4) as pool:
        list(pool.map(send, [500] * 4))
        with null_gpu.counting() as counted:
            list(pool.map(send, [25_000] * 4))
    assert counted["kernel"] == 100_000
    assert counted["upload from pinned memory"] >= 100_000  # the scratch that would pile up
    assert counted["pinned bytes"] < 1 << 16  # Sluice's own pool may add a few small buffers
    assert counted["cudaMallocHost"] == counted["cudaMalloc"] == counted["stream 0"] == 0
    assert counted["cudaStreamSynchronize"] < 1000


@pytest.mark.threads
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_batcher_that_varies_its_size_builds_no_plan_after_the_start(null_gpu, op, tmp_path):
    model = save_convolutions(tmp_path / "m.onnx", op=op)
    config = write_config(tmp_path, {"m": {"source": model, "devices": "cuda:0", "max_batch": 24}})
    requests = [images(int(rows)) for rows in np.random.default_rng(0).integers(1, 25, 120)]
    with Daemon("--config", config) as daemon, null_gpu.counting() as counted:
        assert status_of(daemon, "m")["max_batch"] == 24
        answers = infer_all(daemon.address, "m", requests[:60], 1) + infer_all(
            daemon.address, "m", requests[60:], 8
        )
    assert [answer["y"].shape for answer in answers] == [request["x"].shape for request in requests]
    assert counted["convolution"] >= 2 * 60
    assert counted["cuDNN plan"] == counted["stream 0"] == 0


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_without_a_batcher_plans_are_built_once_for_each_size_over_one_copy_of_the_weights(
    null_gpu, op, tmp_path
):
    sizes = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48]
    with (
        Daemon(save_convolutions(tmp_path / "m.onnx", op=op), *ON_GPU) as daemon,
        null_gpu.counting() as counted,
    ):
        infer_all(daemon.address, "m", [images(rows) for rows in sizes * 3], 1)
    assert counted["convolution"] == 2 * len(sizes) * 3
    assert counted["cuDNN plan"] == 2 * len(sizes)
    assert counted["stream 0"] == 0  # where a session would upload weights of its own


def test_any_number_of_sizes_takes_few_sessions(null_gpu, tmp_path):
    with Daemon(save_convolutions(tmp_path / "m.onnx"), *ON_GPU) as daemon:
        infer_all(daemon.address, "m", [images(33), images(34)], 1)
        with null_gpu.counting() as counted:
            infer_all(daemon.address, "m", [images(rows) for rows in range(35, 64)], 1)
    assert (counted["convolution"], counted["cudnnCreate"]) == (2 * 29, 0)  # each session has its own handle


@pytest.mark.parametrize(
    "text",
    [
        "g (float[N,64] x) => (float[N,64] y, float[64,64] w) { a = MatMul(x, w) y = MatMul(a, w) }",
        "g (float[N,64] x) => (float[N,64] y, float[64,64] folded) { folded = Transpose(w) a = MatMul(x, folded) y = Relu(a) }",
        """g (float[N,64] x) => (float[N,64] y) { s = Size(x) one = Constant<value_int=1>() c = Greater(s, one) a = MatMul(x, w)
           b = If(c) <then_branch = t () => (float[1] k) { k = Constant<value=float[1] {2}>() }, else_branch = e () => (float[1] l) { l = Constant<value=float[1] {3}>() }>
           y = Mul(a, b) }""",
        "g (float[N,64] x) => (float[N,64] y) { a = MatMul(x, w) h = Hardmax(a) y = MatMul(h, w) }",
    ],
    ids=["weight as output", "folded weight as output", "weight as a branch's output", "a node on the CPU"],
)
def test_no_run_gives_stream_0_work(null_gpu, text, tmp_path):
    weight = floats(64, 64)
    model = save(parse(text, weights={"w": weight}), tmp_path / "m.onnx")
    with Daemon(model, *ON_GPU) as daemon, null_gpu.counting() as counted:
        answers = infer_all(daemon.address, "m", [{"x": floats(3, 64)}] * 60)
    assert counted["product"] >= 60
    assert counted["stream 0"] == 0
    assert counted["upload from pinned memory"] == 0  # which the next run could overwrite before it is read
    for answer in answers:
        np.testing.assert_array_equal(answer.get("w", weight), weight)
        np.testing.assert_array_equal(answer.get("folded", weight.T), weight.T)


def test_an_input_that_replaces_a_default_is_copied_on_the_compute_stream(null_gpu, tmp_path):
    text = "g (float[N,64] x, float[64,64] w) => (float[N,64] y) { y = MatMul(x, w) }"
    model = save(parse(text, weights={"w": floats(64, 64)}), tmp_path / "m.onnx")
    with Daemon(model, *ON_GPU) as daemon, null_gpu.counting() as counted:
        infer_all(daemon.address, "m", [{"x": floats(3, 64)}, {"x": floats(3, 64), "w": floats(64, 64)}] * 10)
    assert (counted["product"], counted["cudaMemcpyAsync"], counted["stream 0"]) == (20, 10, 0)


@pytest.mark.threads
def test_stages_on_one_gpu_pass_tensors_and_shapes(null_gpu, tmp_path):
    flags = ["--cut=a", "--cut=b", "--cut=c", "--device=cuda:0"]
    with Daemon(save_rounding_model(tmp_path / "m.onnx"), *flags) as daemon, null_gpu.counting() as counted:
        answers = infer_all(daemon.address, "m", [{"x": floats(rows, 16)} for rows in range(1, 41)])
    assert [answer["y"].shape for answer in answers] == [(rows, 16) for rows in range(1, 41)]
    assert (counted["product"], counted["stream 0"]) == (4 * 40, 0)


@pytest.mark.parametrize(
    ("element", "flags", "tensor_cores"),
    [("float", [], False), ("float", ["--precision=tf32"], True), ("float16", [], True)],
)
def test_convolutions_get_tensor_cores_in_tf32_and_fp16_alone(
    null_gpu, element, flags, tensor_cores, tmp_path
):
    sluice("profile", save_convolutions(tmp_path / "m.onnx", element), *ONCE, *flags)
    counts = null_gpu.counts()
    assert counts["convolution"] > 0
    assert counts["tensor-core convolution"] == (counts["convolution"] if tensor_cores else 0)


def test_fp16_convolutions_never_cost_an_fp32_product_its_precision(null_gpu, tmp_path):
    text = "g (float[N,8,4,4] x) => (float[N,8,4,4] y) { h = Cast<to=10>(x) c = Conv(h, w) f = Cast<to=1>(c) y = MatMul(f, m) }"
    model = save(
        parse(text, weights={"w": floats(8, 8, 1, 1).astype(np.float16), "m": floats(4, 4)}),
        tmp_path / "m.onnx",
    )
    assert "set `precision: tf32`" in sluice("profile", model, *ONCE).stderr
    counts = null_gpu.counts()
    assert counts["product"] > 0
    assert counts["TF32 product"] == counts["tensor-core convolution"] == 0


def test_a_bundle_keeps_the_precision_of_each_stage(null_gpu, tmp_path):
    model, bundle = save_rounding_model(tmp_path / "m.onnx"), tmp_path / "bundle"
    sluice("partition", model, "--cut=a", "--device=cuda:0", "--precision=TF32", "-o", bundle)
    assert [stage["precision"] for stage in manifest(bundle)["stages"].values()] == ["tf32", "tf32"]
    file = bundle / "pipeline.yaml"
    file.write_text(file.read_text().replace("precision: tf32", "precision: fp32", 1))
    assert [stage["precision"] for stage in sluice_json("inspect", bundle)["stages"]] == ["fp32", "tf32"]

    def products(*arguments, name="bundle", request=None):
        with Daemon(*arguments) as daemon, null_gpu.counting() as counted:
            infer_all(daemon.address, name, [request or {"x": floats(2, 16)}])
        return counted["TF32 product"], counted["product"]

    assert products(bundle) == (3, 4)
    assert products(bundle, "--precision=fp32") == (0, 4)
    assert products(
        bundle, "--stage=stage1", name="stage1", request={"a": floats(2, 16), "x": floats(2, 16)}
    ) == (3, 3)
    for precision, expected in [
        ("tf32", 4),
        ("fp32", 0),
        ("tf32", 4),
    ]:  # the last plan is the first, from the cache
        config = write_config(
            tmp_path, {"m": {"source": model, "devices": "cuda:0", "stages": 2, "precision": precision}}
        )
        assert products("--config", config, name="m") == (expected, 4)


CHECKED = {
    "Gather": ("int64[N] i", "float[N,4] y", "y = Gather(w, i)", [-5, 4], [5, -6]),
    "Gather on an axis": ("int64[N] i", "float[5,N] y", "y = Gather<axis=-1>(w, i)", [-4, 3], [4, -5]),
    "Gather after moves": (
        "int64[N] i", "float[N,1,4] y",
        "n = Cast<to=6>(i) axes = Constant<value_ints=[1]>() u = Unsqueeze(n, axes) y = Gather(w, u)", [4, 2**32 + 1], [5],
    ),
    "Gather by floats": ("float[N] i", "float[N,4] y", "n = Cast<to=7>(i) y = Gather(w, n)", [4.9, -5.9], [5, 1e30]),
    "Gather from a result": ("int64[N] i", "float[N,1] y", "f = Cast<to=1>(i) s = ReduceSum(f) m = Mul(w, s) r = ReduceL1(m) y = Gather(r, i)", [-1, 0], [1]),
    "Gather from an input": ("int64[N] i", "int64[N] y", "y = Gather(i, i)", [-2, 1], [2]),
    "GatherElements": ("int64[N] i", "float[N] y", "y = GatherElements(v, i)", [-3, 2], [3]),
    "GatherND": ("int64[2] i", "float y", "y = GatherND(w, i)", [3], [4]),
    "ScatterElements": ("int64[N] i", "float[3] y", "f = Cast<to=1>(i) y = ScatterElements(v, i, f)", [2], [3]),
    "Div": ("int64[N] i", "int64[N] y", "k = Constant<value_int=7>() y = Div(k, i)", [-1, 3], [0]),
    "Mod": ("int64[N] i", "int64[N] y", "k = Constant<value_int=7>() y = Mod(k, i)", [2], [0]),
}  # fmt: skip


@pytest.mark.parsers
@pytest.mark.parametrize("case", CHECKED)
def test_a_bad_index_or_divisor_gets_a_400_where_the_cpu_refuses_it(null_gpu, case, tmp_path):
    given, result, body, good, bad = CHECKED[case]
    model = save(
        parse(f"g ({given}) => ({result}) {{ {body} }}", weights={"w": floats(5, 4), "v": floats(3)}),
        tmp_path / "m.onnx",
    )
    first = 1 if case in ("Div", "Mod") else 0
    config = write_config(
        tmp_path,
        {name: {"source": model, "devices": device} for name, device in [("cpu", "cpu"), ("gpu", "cuda:0")]},
    )
    with Daemon("--config", config) as daemon:
        for value in [*bad, *good]:
            request = json_request(
                {"i": np.array([first, value], given.split("[")[0].replace("float", "float32"))}
            )
            status, reply = call(daemon, "/v2/models/gpu/infer", request)
            assert status == (400 if value in bad else 200), reply
            assert (call(daemon, "/v2/models/cpu/infer", request)[0] == 200) == (status == 200)
            assert status == 200 or "input 'i' has " in reply["error"]


def test_an_index_from_another_stage_on_the_gpu_is_checked_too(null_gpu, tmp_path):
    text = "g (int64[N] i) => (float[N,1,4] y) { axes = Constant<value_ints=[1]>() u = Unsqueeze(i, axes) y = Gather(w, u) }"
    model = save(
        parse(text, weights={"w": np.zeros((5, 4), np.float32)}), tmp_path / "m.onnx"
    )  # as the null GPU answers
    with Daemon(model, "--cut=u", "--device=cuda:0") as daemon:
        assert call(daemon, "/v2/models/m/infer", json_request({"i": np.array([4])}))[0] == 200
        status, reply = call(daemon, "/v2/models/m/infer", json_request({"i": np.array([5])}))
    assert status == 400
    assert "has the index 5, where Gather takes -5 to 4" in reply["error"]


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("cudnnCreate 1001", "CUDNN failure 1001: as the null GPU was told, in cudnnCreate"),
        ("cudaMalloc 2", "CUDA failure 2: as the null GPU was told, in cudaMalloc"),
        ("convolution 5000", "CUDNN_BACKEND_API_FAILED"),
    ],
)
def test_an_error_of_cuda_or_cudnn_is_short_and_has_no_cpp(null_gpu, failure, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("NULL_GPU_FAIL", failure)
    error = refusal("profile", save_convolutions(tmp_path / "m.onnx"), *ONCE).splitlines()[-1]
    assert cause in error
    assert not [noise for noise in ("::", ".cc", "hostname", "{") if noise in error]
    assert len(error.replace(str(tmp_path), "")) < 400


def test_a_gpu_that_is_out_of_memory_fails_that_request_alone(null_gpu, tmp_path, monkeypatch):
    model = save_convolutions(tmp_path / "m.onnx")
    with Daemon(model, *ON_GPU):
        monkeypatch.setenv("NULL_GPU_FAIL", f"cudaMalloc 2 {null_gpu.counts()['cudaMalloc']}")
    with Daemon(model, *ON_GPU) as daemon:
        status, reply = call(daemon, "/v2/models/m/infer", json_request(images(1024)))
        for rows in (1, 64, 1):  # no second session can open, but the first has room for these
            assert call(daemon, "/v2/models/m/infer", json_request(images(rows)))[0] == 200
    assert status == 500
    assert "allocate" in reply["error"]
    assert "::" not in reply["error"]


def test_nodes_on_the_cpu_are_reported_unless_they_work_out_shapes(null_gpu, tmp_path):
    shapes = "s = Shape(x) zero = Constant<value_ints=[0]>() n = Gather(s, zero) rest = Constant<value_ints=[-1]>() two = Constant<value_ints=[2]>() m = Mul(n, two) t = Concat<axis=0>(m, rest) r = Reshape(x, t)"
    model = save(f"g (float[N,64] x) => (float[M,K] y) {{ {shapes} y = Relu(r) }}", tmp_path / "m.onnx")
    assert "warning" not in sluice("profile", model, *ONCE).stderr
    model = save(f"g (float[N,64] x) => (float[M,K] y) {{ {shapes} y = Hardmax(r) }}", tmp_path / "m.onnx")
    log = sluice("profile", model, *ONCE).stderr
    assert "on cuda:0, ONNX Runtime leaves 1 of a stage's" in log
    assert "on the CPU: 1 Hardmax\n" in log


@pytest.mark.parametrize(
    ("result", "ending", "excused"),
    [
        ("float[N,8] y", "y = Tanh(b)", False),
        (
            "float[N,8] y",
            "s = Shape(b) e = Equal(s, s) f = Cast<to=1>(e) m = ReduceMax(f) y = Mul(b, m)",
            False,
        ),
        ("float[N,3] y", "k = Constant<value_ints=[3]>() y, i = TopK(b, k)", True),
        ("int32[N,8] y", "y = Cast<to=6>(b)", True),
        (
            "float[N,8] y",
            "s = Constant<value_float=0.1>() q = QuantizeLinear(b, s) y = DequantizeLinear(q, s)",
            True,
        ),
        ("float[N,8] y, float[N,8] b", "y = Round(b)", False),
    ],
    ids=["smooth", "compares shapes", "TopK", "integers", "quantised", "one smooth output"],
)
def test_a_gpu_may_be_far_from_the_cpu_only_where_rounding_could_explain_it(
    null_gpu, result, ending, excused, tmp_path
):
    text = f"g (float[N,8] x) => ({result}) {{ a = MatMul(x, w) b = MatMul(a, w) {ending} }}"
    model = save(parse(text, weights={"w": floats(8, 8)}), tmp_path / "m.onnx")
    command = ["partition", model, "--cut=a", "--device=cuda:0", "-o", tmp_path / "bundle"]
    if not excused:
        assert "differs by 1 of its largest value; the limit is 0.1" in refusal(*command)
        return
    check = sluice_json(*command)["check"]
    assert check["largest_difference"] < 1e-4
    assert "output 'y' differs" in check["gpu_difference"]


def test_every_start_says_how_far_the_gpu_is_off(null_gpu, tmp_path):
    model = save_rounding_model(tmp_path / "m.onnx")
    for cached in (False, True):
        with (
            (tmp_path / "log").open("w") as log,
            Daemon(model, "--cut=b", "--device=cuda:0", log=log) as daemon,
        ):
            assert status_of(daemon, "m")["plan"].endswith("(cached)") == cached
        assert "with the plan's arithmetic, output 'y' differs by" in (tmp_path / "log").read_text()


def test_cuda_libraries_come_from_nvidias_wheels_and_a_missing_one_is_named(null_gpu, tmp_path, monkeypatch):
    """The provider is a copy that asks for a library that no machine has."""
    capi = tmp_path / "onnxruntime/capi"
    capi.mkdir(parents=True)
    for name in (CUDA_ONNXRUNTIME.name, "libonnxruntime_providers_shared.so"):
        shutil.copy(CUDA_ONNXRUNTIME.with_name(name), capi)
    monkeypatch.setenv("SLUICE_ONNXRUNTIME", str(capi / CUDA_ONNXRUNTIME.name))
    provider = "libonnxruntime_providers_cuda.so"
    assert sluice_json("devices")["onnxruntime"]["missing_libraries"] == [provider]

    def renamed(file):
        return file.read_bytes().replace(b"libcurand.so.10", b"libcurand.so.99")

    (capi / provider).write_bytes(renamed(CUDA_ONNXRUNTIME.with_name(provider)))
    assert "CUDA provider  missing libcurand.so.99\n" in sluice("devices").stdout
    for devices in (["--site=worker"], ["--device=cuda:0"]):  # a GPU is never passed over quietly
        assert "cannot load libcurand.so.99" in refusal(
            "serve", FIRST, *devices, "--http=127.0.0.1:0", "--grpc=off"
        )

    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/lib/libcurand.so.99").write_bytes(renamed(NULL_GPU / "libcurand.so.10"))
    assert "CUDA provider  ready\n" in sluice("devices").stdout
    sluice("profile", FIRST, *ONCE)
    assert null_gpu.counts()["kernel"] > 0


def test_one_gpu_needs_no_nccl_and_gets_all_hardware_queues(null_gpu):
    with Daemon(FIRST, *ON_GPU) as daemon:
        assert not any("libnccl" in (process / "maps").read_text() for process in daemon.processes())
    assert null_gpu.counts()["hardware queues"] == 32


def test_a_graph_is_captured_once_for_each_size_and_then_launched_alone(null_gpu, tmp_path, monkeypatch):
    monkeypatch.delenv("NULL_GPU_FAIL")
    model = {"source": str(save_convolutions(tmp_path / "m.onnx")), "devices": ["cuda:0"], "stages": 1}
    with Daemon("--config", write_config(tmp_path, {"m": model | {"cuda_graphs": True}})) as daemon:
        requests = [images(1), images(3)] * 10
        infer_all(daemon.address, "m", requests, 1)
        with null_gpu.counting() as counts:
            infer_all(daemon.address, "m", requests, 1)
        assert null_gpu.counts()["cudaStreamBeginCapture"] == 2
    assert counts["cudaGraphLaunch"] == len(requests)
    assert counts["cudnnBackendExecute"] == counts["cudaLaunchKernel"] == 0


def test_the_planner_times_each_way_to_drive_a_gpu(null_gpu, tmp_path):
    flags = ["--device=cuda:0", "--cut=b", "--no-replicas", "-o", tmp_path / "m"]
    model = onnx.load(save_convolutions(tmp_path / "m.onnx"))
    model.graph.node[-1].output[0] = "unrounded"
    model.graph.node.append(onnx.helper.make_node("Round", ["unrounded"], ["y"]))
    log = sluice("partition", save(model, tmp_path / "m.onnx"), *flags).stderr
    assert "timing CUDA graphs" in log
    assert "timing ordering by events" in log
    assert "two replicas" not in log
    assert (
        "timing two replicas on each GPU"
        in sluice("partition", tmp_path / "m.onnx", *ON_GPU, "-o", tmp_path / "m").stderr
    )
