"""`sluice plan`, and the planner's choices for real models and pipelines."""

import json
import os

import pytest

from sluice_tools.client import Reference, assert_same
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.three_stage import EXAMPLE
from sluice_tools.workloads import random_workload, time_per_sample
from support import (
    CPUS,
    ROOT,
    call,
    floats,
    manifest,
    needs_two_cpus,
    refusal,
    run,
    save,
    save_layers,
    sluice,
)

TWO_CORES = "--device=cpu:" + ",".join(map(str, CPUS[:2]))


def workload(times, edges, accelerators=2, cpus=0, memory=100):
    nodes = [
        {"id": 10 * i, "fpgaLatency": t, "cpuLatency": 10 * t, "size": 10, "supportedOnFpga": 1}
        for i, t in enumerate(times)
    ]
    edges = [{"sourceId": 10 * a, "destId": 10 * b, "cost": cost} for a, b, cost in edges]
    return {
        "maxFPGAs": accelerators,
        "maxCPUs": cpus,
        "maxSizePerFPGA": memory,
        "nodes": nodes,
        "edges": edges,
    }


def heavy_middle():
    return workload([1, 2, 1], [(0, 1, 0.25), (1, 2, 0.25)])


def written(document, folder):
    (folder / "costs.json").write_text(document if isinstance(document, str) else json.dumps(document))
    return folder / "costs.json"


@pytest.mark.parametrize(
    ("flags", "time", "stages"),
    [
        ([], 2, [("accelerator:0", [0, 10, 20])]),
        (["--no-replicas"], 2.5, [("accelerator:0", [0]), ("accelerator:1", [10]), ("accelerator:0", [20])]),
        (["--no-replicas", "--contiguous"], 3.25, None),
        (["--no-replicas", "--max-latency=4.6"], 3.25, None),
        (["--no-replicas", "--max-latency=4"], 4, None),
        (["--device=Accelerator:4-7"], 1, [("accelerator:4", [0, 10, 20])]),
        (["--device=accelerator:0-3", "--memory=accelerator=10"], 1.25, None),
    ],
)
def test_plan_obeys_its_limits(flags, time, stages, tmp_path):
    file = written(heavy_middle(), tmp_path)
    plan = sluice_json("plan", file, *flags)
    assert plan["time_per_sample"] == plan["lower_bound"] == pytest.approx(time)
    assert stages is None or [(s["device"], s["nodes"]) for s in plan["stages"]] == stages
    text = sluice("plan", file, *flags).stdout
    assert all(word in text for word in ("bottleneck", "predicted", "lower bound", "gap"))


@pytest.mark.parametrize("flags", [[], ["--no-replicas"], ["--no-replicas", "--contiguous"]])
def test_a_large_graph_gets_a_valid_plan_whatever_the_budget(flags, tmp_path):
    graph = random_workload(3000, accelerators=14, cpus=2)
    plan = sluice_json("plan", written(graph, tmp_path), "--budget=0.3", *flags)
    assert plan["lower_bound"] <= plan["time_per_sample"] == pytest.approx(time_per_sample(graph, plan))


@pytest.mark.parsers
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("maxFPGAs"), "neither `costs` nor `maxFPGAs`"),
        (lambda w: w.update(maxFPGAs=0), "no device"),
        (lambda w: w.update(maxFPGAs=10**9), "maxFPGAs must be from 0 to 8192"),
        (lambda w: w.update(nodes=[]), "nodes must have from 1"),
        (
            lambda w: w.update(maxSizePerFPGA=12),
            "needs 30 B and the devices have 24 B, so at least 6 B of memory is missing",
        ),
        (lambda w: w["nodes"][1].update(id=0), "nodes[1].id repeats the id 0"),
        (lambda w: w["nodes"][1].update(fpgaLatency=-1), "nodes[1].fpgaLatency must be a number from 0"),
        (lambda w: w["nodes"][1].update(supportedOnFpga=False), "can run node '10'"),
        (lambda w: w["nodes"][1].update(isBackwardNode=1), "inference graphs only"),
        (lambda w: w["edges"][0].update(destId=5), "edges[0].destId is 5, and no node has that id"),
        (
            lambda w: w["edges"].append({"sourceId": 20, "destId": 0, "cost": 1}),
            "nodes 0 and 10 lie on a cycle",
        ),
        (lambda w: w["edges"].append({"sourceId": 0, "destId": 20, "cost": 1}), "edges[2].cost differs"),
    ],
)
def test_a_bad_workload_is_refused(change, message, tmp_path):
    bad = heavy_middle()
    change(bad)
    error = refusal("plan", written(bad, tmp_path))
    assert "costs.json" in error
    assert message in error


@pytest.mark.parsers
def test_a_stored_cost_table_plans_for_more_gpus(tmp_path):
    stored = ROOT / "tests/data/costs-1.json"
    assert sluice_json("plan", stored, "--device=cpu:0-1")["time_per_sample"] == pytest.approx(0.025)
    as_windows_saves_it = written("\ufeff" + stored.read_text().replace("\n", "\r\n"), tmp_path)
    plan = sluice_json("plan", as_windows_saves_it, "--device=cpu:0-1", "--device=cuda:0-3")
    assert [(s["devices"], s["nodes"]) for s in plan["stages"]] == [
        (["cpu:0", "cpu:1"], [0]),
        (["cuda:0", "cuda:1"], [1]),
        (["cuda:2", "cuda:3"], [2]),
    ]
    assert "no times for 'opencl'" in refusal("plan", stored, "--device=opencl:0", code=2)
    assert "upgrade Sluice" in refusal("plan", written({"costs": 2}, tmp_path))


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return save_layers(tmp_path_factory.mktemp("layers") / "layers.onnx")


@needs_two_cpus
def test_measured_costs_plan_for_a_machine_that_is_not_here(layers, tmp_path):
    file = tmp_path / "costs.json"
    sluice("profile", layers, TWO_CORES, "--max-batch=2", "--seconds=0.01", "--costs", file)
    costs = json.loads(file.read_text())
    timings = costs["devices"][0]["timings"]
    assert [(t["width"], t["batch"]) for t in timings] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert sum(node["weight_bytes"] for node in costs["nodes"]) == 12 * 256 * 256 * 4
    assert {tensor["bytes"] for tensor in costs["tensors"]} == {1024}
    best = min(sum(t["seconds"]) * t["width"] for t in timings)
    assert (
        sluice_json("plan", file, "--device=cpu:0-63", "--contiguous")["time_per_sample"]
        <= best / 64 * 1.000001
    )


@needs_two_cpus
@pytest.mark.parametrize(
    "flags", [[], ["--stages=2"], ["--cut=t3"], ["--no-replicas"], ["--max-latency=10s"]]
)
def test_every_plan_gives_its_evidence(flags, layers, tmp_path):
    result = sluice_json("partition", layers, TWO_CORES, *flags, "-o", tmp_path / "b")
    forecast = result["forecast"]
    assert forecast["timed"]
    assert forecast["bottleneck"] in [stage["name"] for stage in result["stages"]]
    assert forecast["lower_bound_ms"] * (1 + forecast["gap"]) == pytest.approx(
        1000 / result["predicted_throughput"]
    )
    assert "--no-replicas" not in flags or all(len(stage["devices"]) == 1 for stage in result["stages"])
    request = {"t0": floats(3, 256)}
    assert_same(run(tmp_path / "b", request, tmp_path), Reference(layers)(request))


def test_a_latency_that_nothing_meets_is_refused(layers, tmp_path):
    assert "no arrangement has a latency within 1e-06 s" in refusal(
        "partition", layers, "--max-latency=1us", "-o", tmp_path / "b"
    )
    (tmp_path / "d.yaml").write_text(f"models:\n  m:\n    source: {layers}\n    max_latency: 1us\n")
    assert "d.yaml:2" in refusal("check", tmp_path / "d.yaml")
    assert "write it like" in refusal("profile", layers, "--max-latency=20", code=2)


def test_the_chosen_batch_size_reaches_the_daemon(layers, tmp_path):
    result = sluice_json("partition", layers, "--max-batch=16", "-o", tmp_path / "b")
    assert manifest(tmp_path / "b").get("batch", 1) == result["batch"] in (1, 2, 4, 8, 16)
    (tmp_path / "p.yaml").write_text(
        f"batch: 4\nstages: {{s: {{model: {layers}, inputs: {{t0: input.t0}}}}}}\noutputs: {{y: s.0}}\n"
    )
    profile = sluice_json("profile", tmp_path / "p.yaml", "--seconds=0.05")
    assert (profile["batch"], profile["stages"][0]["bytes_in"]) == (4, 4096)
    sluice("export", tmp_path / "p.yaml", "--device=cpu", "-o", tmp_path / "p")
    for source, flags, size in (
        ("p.yaml", [], 4),
        ("p.yaml", ["--max-batch=1"], 0),
        ("p", [], 4),
        ("p", ["--max-batch=1"], 0),
    ):
        with Daemon(tmp_path / source, *flags) as daemon:
            assert call(daemon, "/v2/models/p/config")[1]["max_batch_size"] == size
    for flags in ([], ["--device=cpu"]):
        assert (
            sluice_json("partition", tmp_path / "p", "--max-batch=2", *flags, "-o", tmp_path / "b")["batch"]
            <= 2
        )


@pytest.mark.parametrize("flags", [[], ["--stages=1"]])
def test_a_model_of_constants_stays_whole(flags, tmp_path):
    model = save("g () => (float[2] y) { y = Constant<value = float[2] {1, 2}>() }", tmp_path / "m.onnx")
    sluice("partition", model, *flags, "-o", tmp_path / "b")
    assert run(tmp_path / "b", {}, tmp_path)["y"].tolist() == [1, 2]


def test_rows_that_depend_on_each_other_are_planned_singly(tmp_path):
    model = save("g (float[N,4] x) => (float[N,4] y) { y = Softmax<axis=0>(x) }", tmp_path / "m.onnx")
    done = sluice("partition", model, "--max-batch=8", "-o", tmp_path / "b", "--json")
    assert "planning without batches" in done.stderr
    assert json.loads(done.stdout)["batch"] == 1


@needs_two_cpus
def test_a_heavy_stage_without_a_device_gets_a_core_to_itself(tmp_path):
    heavy = save_layers(tmp_path / "heavy.onnx", count=96)
    light = save("g (float[N,256] t0) => (float[N,256] y) { y = Neg(t0) }", tmp_path / "light.onnx")
    sources = ["input.x", "s0.0", "s1.0"]
    stages = {
        f"s{i}": {"model": str(m), "inputs": {"t0": sources[i]}} for i, m in enumerate([heavy, light, light])
    }
    (tmp_path / "p.yaml").write_text(json.dumps({"stages": stages, "outputs": {"y": "s2.0"}}))
    result = sluice_json(
        "partition", tmp_path / "p.yaml", *(f"--device=cpu:{cpu}" for cpu in CPUS[:2]), "-o", tmp_path / "b"
    )
    first, second, third = (stage["devices"] for stage in result["stages"])
    assert first != second == third
    assert result["forecast"]["bottleneck"] == "s0"


def test_a_pipeline_that_runs_on_no_sample_is_still_placed(tmp_path):
    model = save("g (float[N] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }", tmp_path / "m.onnx")
    stages = {"s": {"model": str(model), "inputs": {"x": "input.x", "s": "input.s"}}}
    (tmp_path / "p.yaml").write_text(json.dumps({"stages": stages, "outputs": {"y": "s.0"}}))
    result = sluice_json("partition", tmp_path / "p.yaml", "--shape=x=6", "-o", tmp_path / "b")
    assert "forecast" not in result
    assert result["stages"][0]["devices"]


def test_a_partly_placed_bundle_from_a_larger_machine_is_placed_anew(tmp_path):
    sluice("export", EXAMPLE, "-o", tmp_path / "b")
    described = manifest(tmp_path / "b")
    described["stages"]["first"]["device"] = "cpu:4000"
    (tmp_path / "b/pipeline.yaml").write_text(json.dumps(described))
    done = sluice(
        "profile",
        tmp_path / "b",
        "--seconds=0.01",
        "--site=worker",
        preexec_fn=lambda: os.sched_setaffinity(0, CPUS[:1]),
    )
    assert "placing its stages anew" in done.stderr


first_cpus = pytest.mark.skipif(CPUS[:2] != [0, 1], reason="describes CPUs 0 and 1")


@first_cpus
def test_smt_siblings_are_tried_as_twins(layers, tmp_path, monkeypatch):
    monkeypatch.setenv("HWLOC_SYNTHETIC", "package:1 core:1 pu:2")
    done = sluice(
        "partition",
        layers,
        "--stages=1",
        "--json",
        "-o",
        tmp_path / "b",
        preexec_fn=lambda: os.sched_setaffinity(0, {0, 1}),
    )
    result = json.loads(done.stdout)
    assert "1 replica of the whole model, doubled on the SMT siblings" in result["reason"]
    assert result["stages"][0]["devices"] in (["cpu:0"], ["cpu:0", "cpu:1"])


@first_cpus
def test_unlike_cores_are_measured_apart(layers, tmp_path, monkeypatch):
    def place(kind, number, cpus, inside=""):
        sets = f'cpuset="{cpus}" complete_cpuset="{cpus}" nodeset="0x1" complete_nodeset="0x1"'
        return f'<object type="{kind}" os_index="{number}" {sets}>{inside}</object>'

    parts = place("NUMANode", 0, "0x3") + place("PU", 0, "0x1") + place("PU", 1, "0x2")
    kinds = '<cpukind cpuset="0x1" forced_efficiency="0"/><cpukind cpuset="0x2" forced_efficiency="1"/>'
    (tmp_path / "machine.xml").write_text(
        f'<topology version="2.0">{place("Machine", 0, "0x3", parts)}{kinds}</topology>'
    )
    monkeypatch.setenv("HWLOC_XMLFILE", str(tmp_path / "machine.xml"))
    assert sluice_json("devices")["core_kinds"] == [[1], [0]]
    result = sluice_json("profile", layers, TWO_CORES, "--seconds=0.01", "--costs", tmp_path / "costs.json")
    assert "2 replicas of the whole model" in result["plan"]
    assert [pool["ids"] for pool in json.loads((tmp_path / "costs.json").read_text())["devices"]] == [
        [1],
        [0],
    ]
