"""TVM's OpenCL libraries, against their CPU builds."""

import json

import numpy as np
import pytest
import tritonclient.http

from gpu_support import assert_equals_cpu_build, gpu_build
from sequence_support import assert_each_equals_its_loop, cell_loop, random_sequences, stream
from service_support import amount_added, client_of, save_adder, write_config
from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES
from sluice_tools.three_stage import example_answer
from support import CONFIGS, call, example_request, manifest, refusal, sluice
from tvm_support import tvm_stage, write_pipeline

pytestmark = pytest.mark.usefixtures("opencl")


def devices_of(bundle):
    return [stage["device"] for stage in manifest(bundle)["stages"].values()]


@pytest.mark.parametrize("fixture", ["opencl_mlp", "opencl_resnet", "opencl_odd_outputs"])
def test_a_model_runs_whole_and_in_three_stages(fixture, tmp_path):
    assert_equals_cpu_build(gpu_build(fixture), fixture, tmp_path, "--device=opencl:0")
    sluice("partition", gpu_build(fixture), "--stages=3", "--device=opencl:0", "-o", tmp_path / "bundle")
    assert devices_of(tmp_path / "bundle") == ["opencl:0"] * 3
    assert_equals_cpu_build(tmp_path / "bundle", fixture, tmp_path)


def test_a_factory_library_finds_its_device_by_itself(tmp_path):
    np.save(tmp_path / "x.npy", x := np.linspace(-1, 1, 8, dtype=np.float32))
    sluice(
        "run",
        FIXTURES / "refused/opencl.so",
        "--input",
        f"data={tmp_path / 'x.npy'}",
        "-o",
        tmp_path / "y.npz",
    )
    assert_same(dict(np.load(tmp_path / "y.npz")), {"output_0": np.exp(x)})


def test_a_mixed_graph_runs_whole_and_is_cut_at_its_copies(tmp_path):
    model = gpu_build("opencl_mixed")
    assert sluice_json("inspect", model, "--kernels")["stages"][0]["kernels"]["__copy"] >= 2
    assert_equals_cpu_build(model, "opencl_mixed", tmp_path)
    plan = sluice_json("partition", model, "-o", tmp_path / "bundle")
    assert [stage["devices"][0].split(":")[0] for stage in plan["stages"]] == ["opencl", "cpu", "opencl"]
    assert_equals_cpu_build(tmp_path / "bundle", "opencl_mixed", tmp_path)
    assert_equals_cpu_build(model, "opencl_mixed", tmp_path, "--device=cpu", "--device=opencl:0")
    assert_equals_cpu_build(model, "opencl_mixed", tmp_path, "--stages=2")
    limited = ["--device=opencl:0", "--device=cpu", "--max-latency=10s"]
    assert_equals_cpu_build(tmp_path / "bundle", "opencl_mixed", tmp_path, *limited)


def test_a_mixed_graph_can_be_cut_after_any_node(tmp_path):
    model = gpu_build("opencl_mixed")
    cuts = sluice_json("inspect", model, "--cuts")["cuts"]
    assert len(cuts) >= 3
    for cut in cuts:
        assert_equals_cpu_build(model, "opencl_mixed", tmp_path, "--cut", cut["tensor"])


def test_a_trace_shows_the_cpu_and_the_device_at_work_together(tmp_path):
    flags = ["--seconds=0.5", "--ops", "--trace", tmp_path / "trace.json", "--costs", tmp_path / "costs.json"]
    profile = sluice_json("profile", gpu_build("opencl_mixed"), *flags)
    assert [stage["transfer_ms"]["max"] > 0 for stage in profile["stages"]] == [True, False, True]
    assert {operator["stage"] for operator in profile["operators"] if operator["ms"] > 0} == {
        "stage0",
        "stage1",
        "stage2",
    }
    assert sluice_json("plan", tmp_path / "costs.json")["stages"][0]["device"].startswith("opencl")

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}

    def runs_on(kind):
        return [
            (e["ts"], e["ts"] + e["dur"])
            for e in events
            if e["ph"] == "X" and f" on {kind}" in lanes[e["tid"]]
        ]

    assert any(max(a[0], b[0]) < min(a[1], b[1]) for a in runs_on("cpu") for b in runs_on("opencl"))


@pytest.mark.parametrize("fixture", ["opencl_mlp", "opencl_mixed"])
def test_tvms_pipeline_layout_keeps_the_devices(fixture, tmp_path):
    sluice("partition", gpu_build(fixture), "--stages=3", "--format=tvm", "-o", tmp_path / "export")
    devices = [module["dev"] for module in json.loads((tmp_path / "export/load_config").read_text())]
    assert devices == ["4,0", "1,0" if fixture == "opencl_mixed" else "4,0", "4,0"]
    assert_equals_cpu_build(tmp_path / "export", fixture, tmp_path)


def example_with_opencl_first(folder, device="opencl:0"):
    stages = {
        "first": {
            "model": str(gpu_build("opencl_first_stage")),
            "device": device,
            "inputs": {"data_0": "input.data_0"},
        },
        "second": tvm_stage(1, data_0="first.0", data_1="input.data_1"),
        "third": {
            "model": str(CONFIGS / "three-stage/third.onnx"),
            "inputs": {"data_0": "second.0", "data_1": "first.1"},
        },
    }
    return write_pipeline(folder, stages, result="third.0")


def test_the_example_is_served_to_sixteen_clients(tmp_path):
    requests = [example_request(seed) for seed in range(640)]
    with Daemon(example_with_opencl_first(tmp_path), "--name=example") as daemon:
        for answer, request in zip(infer_all(daemon.address, "example", requests, 16), requests, strict=True):
            assert_same(answer, example_answer(request))


def test_the_driver_leaves_the_daemons_signals_and_other_models_alone(tmp_path):
    models = {
        "divide": {"source": FIXTURES / "division/model"},
        "mlp": {"source": gpu_build("opencl_mlp")},
        "add": {"source": save_adder(1, tmp_path / "add.onnx")},
    }
    by_zero = [{"name": name, "shape": [64, 64], "datatype": "INT32", "data": [-1] * 4096} for name in "xy"]
    with Daemon("--config", write_config(tmp_path, models)) as daemon:
        for _ in range(3):
            assert (
                "division by zero" in call(daemon, "/v2/models/divide/infer", {"inputs": by_zero})[1]["error"]
            )
            assert call(daemon, "/v2/repository/models/mlp/load", {})[0] == 200
        assert amount_added(client_of(daemon, tritonclient.http)) == 1


def test_a_stage_on_the_wrong_device_is_refused_at_load(tmp_path):
    error = refusal("check", example_with_opencl_first(tmp_path, "cpu"))
    assert "pipeline.yaml:1: stage 'first': it cannot run on cpu: it was compiled for opencl" in error
    assert "compiled for opencl" in refusal("profile", gpu_build("opencl_mlp"), "--device=cpu")
    assert "compiled for llvm" in refusal("profile", FIXTURES / "residual/model", "--device=opencl:0")
    assert "no OpenCL provider" in refusal(
        "profile", CONFIGS / "three-stage/first.onnx", "--device=cpu", "--device=opencl:0"
    )
    assert "the last device here is opencl:" in refusal(
        "check", example_with_opencl_first(tmp_path, "opencl:99")
    )
    error = refusal("export", gpu_build("opencl_mixed"), "--format=tvm", "-o", tmp_path / "export")
    assert "both CPU and GPU kernels" in error


def test_without_a_driver_a_library_is_inspected_and_exported_but_not_run(tmp_path, monkeypatch):
    model = gpu_build("opencl_mlp")
    with monkeypatch.context() as patch:
        patch.setenv("OCL_ICD_VENDORS", str(tmp_path))
        assert sluice_json("inspect", model)["outputs"][0]["shape"] == [1, 10]
        sluice("export", model, "-o", tmp_path / "bundle")
        assert "no OpenCL driver is installed" in refusal("serve", model, "--http=127.0.0.1:0", "--grpc=off")
    assert_equals_cpu_build(tmp_path / "bundle", "opencl_mlp", tmp_path)


@pytest.mark.parametrize("stages", [1, 3])
def test_state_stays_on_the_device(stages):
    sequences = random_sequences(lambda *_: (1, 8))
    with Daemon(
        gpu_build("opencl_cell"), "--name=m", "--state=h=1", f"--stages={stages}", "--device=opencl:0"
    ) as daemon:
        assert_each_equals_its_loop(stream(daemon, "m", sequences), sequences, cell_loop)
