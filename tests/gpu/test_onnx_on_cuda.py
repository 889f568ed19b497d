"""ONNX stages on CUDA, against plain ONNX Runtime on the CPU."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml

from generation_support import DECODER, assert_all_are_greedy, random_jobs
from gpu_support import FIRST, REAL_GPUS, require, rows_of_changing_sizes, save_skipping_model
from sequence_support import assert_each_equals_its_loop, history_loop, random_sequences, save_history, stream
from service_support import restarts_of, save_adder, status_of, write_config
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.tiny_decoder import KINDS
from support import (
    call,
    floats,
    json_request,
    manifest,
    parse,
    refusal,
    result_of,
    run,
    save,
    save_layers,
    sluice,
)

CUTS = ["--cut=a", "--cut=b", "--cut=c"]
ACROSS = ["--device=cpu", "--device=cuda:0", "--device=cuda:1", "--device=cpu"]


@pytest.fixture
def model(tmp_path):
    return save_skipping_model(tmp_path / "m.onnx")


def export_across(model, link="auto"):
    """A bundle runs as it is, where the planner might drive the GPUs in another way each time."""
    sluice("export", model, *CUTS, *ACROSS, "--link", link, "-o", model.parent / "m")
    return model.parent / "m"


def assert_serves(daemon, model, count=60):
    requests, reference = rows_of_changing_sizes(count), Reference(model)
    for answer, request in zip(infer_all(daemon.address, "m", requests, 8), requests, strict=True):
        assert_same(answer, reference(request))


@pytest.mark.threads
@pytest.mark.parametrize("link", ["peer", "nccl"])
def test_cpu_to_gpu_to_gpu_to_cpu_with_skips_and_changing_shapes(provider, model, link):
    require("cuda:1")
    with Daemon(export_across(model, link), "--name=m") as daemon:
        assert_serves(daemon, model)
        empty = call(daemon, "/v2/models/m/infer", json_request({"x": floats(0, 16)}))
        assert empty[0] != 200 or result_of(empty[1])["y"].shape == (0, 16)
        provider.only_double()
        provider.take_calls()
        assert_serves(daemon, model, 1)
        # `a` goes up to each GPU, `b` across and down, and `c` down. The shape never leaves the host.
        copies = provider.take_calls("upload", "download", "peer", "nccl")
        assert sorted(copy["call"] for copy in copies) == sorted([link, *["upload", "download"] * 2])
        assert {copy["bytes"] for copy in copies} == {rows_of_changing_sizes(1)[0]["x"].nbytes}


@pytest.mark.threads
def test_replicas_of_any_kind_feed_each_other(provider, model, tmp_path):
    require("cuda:1")
    sluice("export", model, *CUTS, "--device=cuda:0", "-o", tmp_path / "m")
    pipeline = manifest(tmp_path / "m")
    for stage in pipeline["stages"].values():
        stage["device"] = ["cuda:0", "cpu", "cuda:1"]
    pipeline["stages"]["stage2"]["links"] = {"stage1": "NCCL"}
    (tmp_path / "m/pipeline.yaml").write_text(yaml.safe_dump(pipeline))
    sluice("export", tmp_path / "m", "-o", tmp_path / "again")
    assert manifest(tmp_path / "again")["stages"]["stage2"]["links"] == {"stage1": "nccl"}
    with Daemon(tmp_path / "again", "--name=m") as daemon:
        assert_serves(daemon, model, 100)
    provider.only_double()
    assert {copy["call"] for copy in provider.take_calls("peer", "nccl")} == {"peer", "nccl"}


def test_stages_on_one_gpu_pass_pointers(provider, model, tmp_path):
    sluice("export", model, *CUTS, "--device=cuda:0", "-o", tmp_path / "bundle")
    request = {"x": floats(5, 16)}
    assert_same(run(tmp_path / "bundle", request, tmp_path), Reference(model)(request))
    provider.only_double()
    provider.take_calls()
    run(tmp_path / "bundle", request, tmp_path)
    calls = provider.take_calls("run", "upload", "download", "copy", "peer", "nccl")
    assert len({each["stream"] for each in calls if each["call"] == "run"}) == 4
    assert [each["call"] for each in calls if each["call"] != "run"] == [
        "upload",
        "download",
        "upload",
        "download",
    ]


def test_a_blocked_layout_stays_between_cpu_stages(provider, tmp_path):
    body = " ".join(f"c{i} = Conv<pads=[1,1,1,1]>(t{i}, w{i}) t{i + 1} = Relu(c{i})" for i in range(4))
    weights = {f"w{i}": floats(32, 32, 3, 3, seed=i) / 12 for i in range(4)}
    model = save(
        parse(f"g (float[1,32,8,8] t0) => (float[1,32,8,8] t4) {{ {body} }}", weights=weights),
        tmp_path / "m.onnx",
    )
    request = {"t0": floats(1, 32, 8, 8)}
    flags = [
        "--cut=t1",
        "--cut=t2",
        "--cut=t3",
        "--device=cpu",
        "--device=cpu",
        "--device=cuda:0",
        "--device=cpu",
    ]
    assert_same(run(model, request, tmp_path, *flags), Reference(model)(request))
    log = sluice("run", model, "--input", tmp_path / "request.npz", "--verbose", *flags).stderr
    assert log.count("crosses in the engine's own layout") == log.count("stage0.t1 crosses") > 0


def test_the_planner_measures_gpus_and_keeps_within_their_memory(provider, tmp_path):
    provider.only_double("memory 12000000; delay 0")
    body = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(16))
    weights = {f"w{i}": floats(512, 512, seed=i) / 22 for i in range(16)}
    model = save(
        parse(f"g (float[1,512] t0) => (float[1,512] t16) {{ {body} }}", weights=weights), tmp_path / "m.onnx"
    )
    plan = sluice_json("partition", model, "--device=cuda:0", "--device=cuda:2", "-o", tmp_path / "bundle")
    on_each = {"cuda:0": 0, "cuda:2": 0}
    for stage in plan["stages"]:
        (device,) = set(stage["devices"])
        on_each[device] += stage["weight_bytes"]
    assert all(0 < held < 12_000_000 for held in on_each.values())
    assert "of memory is missing" in refusal("partition", model, "--device=cuda:0", "-o", tmp_path / "other")


def test_gpus_are_among_the_default_devices_and_in_the_costs(provider, tmp_path):
    model = save_layers(tmp_path / "m.onnx", 4)
    profile = sluice_json("profile", model, "--seconds=0.1", "--compare", "--costs", tmp_path / "costs.json")
    assert "cuda:0" in profile["plan"]
    pools = {pool["kind"]: pool for pool in json.loads((tmp_path / "costs.json").read_text())["devices"]}
    assert list(pools) == ["cpu", "cuda"]
    assert pools["cuda"]["memory_bytes"] > 0
    assert pools["cuda"]["seconds_per_byte"] > 0
    assert sluice_json("plan", tmp_path / "costs.json", "--device=cuda:0-7")["time_per_sample"] > 0


def test_a_default_gpu_is_used_or_its_failure_ends_the_start(provider, tmp_path):
    model = save_layers(tmp_path / "m.onnx", 2)
    assert "cuda:0" in sluice_json("profile", model, "--stages=1", "--seconds=0.01")["plan"]
    provider.only_double("fail cuDevicePrimaryCtxRetain 2")
    assert "cannot open cuda:0" in refusal("serve", model, "--http=127.0.0.1:0", "--grpc=off")


@pytest.mark.threads
def test_padded_batches_give_each_request_its_own_answer(provider, tmp_path):
    text = "g (float[N,8,4,4] x) => (float[N,8,4,4] y) { a = Conv(x, w) y = Tanh(a) }"
    model = save(parse(text, weights={"w": floats(8, 8, 1, 1)}), tmp_path / "m.onnx")
    requests = [{"x": floats(1 + seed % 5, 8, 4, 4, seed=seed)} for seed in range(80)]
    config = write_config(tmp_path, {"m": {"source": model, "devices": "cuda:0", "max_batch": 12}})
    with Daemon("--config", config) as daemon:
        assert status_of(daemon, "m")["max_batch"] == 12
        for answer, request in zip(infer_all(daemon.address, "m", requests, 8), requests, strict=True):
            assert_same(answer, Reference(model)(request))
        provider.only_double()
        provider.take_calls()
        infer_all(daemon.address, "m", [{"x": floats(rows, 8, 4, 4)} for rows in (1, 3, 5, 9, 13)], 1)
        assert [copy["bytes"] // 512 for copy in provider.take_calls("upload")] == [1, 4, 8, 12, 13]


def test_devices_shows_memory_and_peer_access(cuda):
    cuda.only_double("devices 2; memory 4194304")
    first, second = (gpu for gpu in sluice_json("devices")["gpus"] if gpu["device"].startswith("cuda"))
    assert first == {
        "device": "cuda:0",
        "name": "CUDA double",
        "memory_bytes": 4 << 20,
        "free_bytes": 4 << 20,
        "peers": ["cuda:1"],
    }
    assert second["peers"] == ["cuda:0"]
    assert "4.0 MiB  cuda:1" in sluice("devices").stdout


@pytest.mark.threads
@pytest.mark.parametrize(
    "orders",
    [
        "fail provider 1 2",
        "fail cuMemAlloc 999",
        "fail cuMemcpyHtoDAsync 1 2",
        "fail cuMemcpyPeerAsync 1 2",
        "fail cuMemcpyDtoHAsync 1 2",
    ],
)
def test_a_passing_fault_costs_one_request(provider, model, orders):
    provider.only_double()
    reference = Reference(model)
    with Daemon(export_across(model), "--name=m") as daemon, ThreadPoolExecutor(8) as pool:
        provider.order_now(orders)
        requests = rows_of_changing_sizes(24)
        replies = list(
            pool.map(lambda request: call(daemon, "/v2/models/m/infer", json_request(request)), requests)
        )
        assert sorted(status for status, _ in replies) == [200] * 23 + [500]
        for (status, reply), request in zip(replies, requests, strict=True):
            if status == 200:
                assert_same(result_of(reply), reference(request))
        assert call(daemon, "/v2/health/ready")[0] == 200


@pytest.mark.threads
@pytest.mark.parametrize(
    ("link", "orders", "cause"),
    [
        ("peer", "fail cuEventSynchronize 700 9", "CUDA error 700"),
        ("peer", "fail cuMemcpyPeerAsync 220 2", "CUDA error 220"),
        ("nccl", "lose-sends", "timed out after 2000 ms"),
    ],
)
def test_a_lasting_fault_costs_the_worker_and_no_request(
    provider, model, link, orders, cause, tmp_path, monkeypatch
):
    provider.only_double()
    monkeypatch.setenv("SLUICE_NCCL_TIMEOUT", "2s")
    devices = ["cpu", "cuda:0", "cuda:1", "cpu"]
    staged = {"source": export_across(model), "stages": None, "devices": devices, "link": link}
    config = write_config(
        tmp_path, {"m": staged, "add": {"source": save_adder(1, tmp_path / "add.onnx"), "devices": "cpu"}}
    )
    reference = Reference(model)

    def ask(request):
        assert_same(
            result_of(call(daemon, "/v2/models/m/infer", json_request(request))[1]), reference(request)
        )

    with (tmp_path / "log").open("w") as log, Daemon("--config", config, log=log) as daemon:
        provider.order_now(orders)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, rows_of_changing_sizes(16)))
        assert (restarts_of(daemon, "m"), restarts_of(daemon, "add")) == (1, 0)
    (line,) = (
        line
        for line in (tmp_path / "log").read_text().splitlines()
        if "model m: its worker lost its GPU" in line
    )
    assert cause in line


@pytest.mark.parametrize(
    ("orders", "link", "outcome"),
    [
        ("", "auto", "cuda:0 sends to cuda:1 by peer"),
        ("bad-peer", "auto", "by nccl (peer: a test pattern arrived damaged"),
        ("no-peer", "peer", "no link works from cuda:0 to cuda:1 (peer: the devices have no peer access)"),
        ("devices 1", "auto", "device cuda:1 is not available: the last device here is cuda:0"),
    ],
)
def test_the_start_says_which_link_it_took_or_what_is_missing(provider, model, orders, link, outcome):
    provider.only_double(orders)
    done = sluice("inspect", model, *CUTS, *ACROSS, "--link", link, code=0 if "by " in outcome else 1)
    assert outcome in done.stderr


def test_without_the_provider_nothing_falls_back_to_the_cpu(cuda):
    cuda.only_double()
    for devices in (["--device=cuda:0"], ["--device=cpu", "--device=cuda:0"]):
        assert "has no CUDA provider" in refusal("serve", FIRST, *devices, "--http=127.0.0.1:0", "--grpc=off")


@pytest.mark.skipif(
    REAL_GPUS or not shutil.which("nvcc") or Path("/dev/nvidiactl").exists(),
    reason="needs the toolkit and no driver",
)
def test_without_a_driver_the_real_libraries_name_the_cause(tmp_path, monkeypatch):
    assert "no NVIDIA driver is installed" in refusal("profile", FIRST, "--device=cuda:0")
    (tmp_path / "libcuda.so.1").symlink_to(
        next(Path(shutil.which("nvcc")).parents[1].glob("lib*/stubs/libcuda.so"))
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "CUDA error 34: the driver library is a stub" in refusal("profile", FIRST, "--device=cuda:0")


def test_a_bundle_keeps_its_gpus_when_they_are_missing(provider, model, tmp_path):
    provider.only_double()
    sluice("export", model, *CUTS, *ACROSS, "--link=nccl", "-o", tmp_path / "bundle")
    assert manifest(tmp_path / "bundle")["link"] == "nccl"
    provider.only_double("devices 0")
    assert "device cuda:0 is not available" in refusal("check", tmp_path / "bundle")
    models = {
        "m": {"source": tmp_path / "bundle", "stages": 4},
        "add": {"source": save_adder(1, tmp_path / "add.onnx")},
    }
    error = refusal("serve", "--config", write_config(tmp_path, models), "--http=127.0.0.1:0", "--grpc=off")
    assert "device cuda:0 is not available" in error
    request = {"x": floats(3, 16)}
    assert_same(run(tmp_path / "bundle", request, tmp_path, "--device=cpu"), Reference(model)(request))


@pytest.mark.parametrize("devices", [["cuda:0"], ["cuda:0", "cpu"], ["cpu", "cuda:0"]], ids="-".join)
def test_state_stays_on_the_gpu(provider, devices, tmp_path):
    model = save_history(tmp_path / "m.onnx")
    flags = [f"--device={device}" for device in devices] + ["--cut=b" if devices[1:] else "--stages=1"]
    sequences = random_sequences(lambda number, _: (1 + number % 2, 1, 64), count=16)
    with Daemon(model, "--state=seen=seen_next", *flags) as daemon:
        assert_each_equals_its_loop(stream(daemon, "m", sequences), sequences, history_loop(model))
        provider.only_double()
        stream(daemon, "m", [[{"x": floats(1, 1, 64)}]])
        provider.take_calls()
        stream(daemon, "m", [[{"x": floats(1, 1, 64)}] * 8])
        assert {copy["bytes"] for copy in provider.take_calls("upload", "download")} == {64 * 4}


@pytest.mark.parametrize("kind", KINDS)
def test_a_language_model_generates(provider, kind, tmp_path):
    with Daemon(DECODER.save(tmp_path / "m", kind), "--cut=x1", "--device=cpu", "--device=cuda:0") as daemon:
        assert_all_are_greedy(daemon, random_jobs(6, most=20))


def save_gated_layers(path):
    text = """g (float[N,16] x) => (float[N,16] y) { m = MatMul(x, v)  a = Tanh(m)  p = MatMul(a, w)  b = Add(p, a)
        s = Mul(b, b)  c = ReduceSum<keepdims=1>(s, last)  y = Div(b, c) }"""
    weights = {"v": floats(16, 16) / 4, "w": floats(16, 16, seed=1) / 4, "last": np.array([1])}
    return save(parse(text, weights=weights), path)


@pytest.mark.threads
@pytest.mark.parametrize(
    "keys",
    [
        {"cuda_graphs": True},
        {"order_by_events": True},
        {"order_by_events": True, "devices": ["cuda:0", "cuda:1", "cuda:0"]},
        {"order_by_events": True, "cuda_graphs": True, "devices": ["cuda:0"] * 6},
    ],
)
def test_each_way_to_drive_a_gpu_gives_the_plain_answers(provider, keys, tmp_path):
    require(max(keys.get("devices", ["cuda:0"])))
    model = save_gated_layers(tmp_path / "m.onnx")
    sluice("export", model, "--cut=a", "--cut=b", "--device=cuda:0", "-o", tmp_path / "m")
    with Daemon("--config", write_config(tmp_path, {"m": {"source": "m", "stages": None, **keys}})) as daemon:
        assert_serves(daemon, model, 120)


def test_a_conversion_to_fp16_keeps_the_types_and_nearly_the_values(provider, tmp_path):
    model, request = save_gated_layers(tmp_path / "m.onnx"), {"x": floats(8, 16)}
    answer = run(model, request, tmp_path, "--device=cuda:0", "--precision=fp16")
    assert assert_same(answer, Reference(model)(request), tolerance=1e-2) > 1e-5
