"""What `profile`, `run --dump` and a daemon's live routes tell."""

import json
from collections import defaultdict

import numpy as np
import pytest

from service_support import eventually
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.three_stage import EXAMPLE
from support import CPUS, call, example_request, floats, json_request, refusal, run, save_layers, sluice

STAGES = ["first", "second", "third"]


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return save_layers(tmp_path_factory.mktemp("layers") / "layers.onnx")


@pytest.mark.threads
def test_each_stage_is_accounted_for():
    result = sluice_json("profile", EXAMPLE, "--seconds=0.1")
    stages = result["stages"]
    assert [(s["bytes_in"], s["reads"], s["answers"]) for s in stages] == [
        (36, ["input"], False),
        (72, ["input", "first"], False),
        (72, ["first", "second"], True),
    ]
    assert [s["bytes_out"] for s in stages] == [108, 36, 36]
    for stage in stages:
        service = stage["service_ms"]
        assert service["min"] <= service["median"] <= service["p99"] <= service["max"]
        assert service["min"] <= service["mean"] <= service["max"]
        assert stage["busy"] + stage["starved"] + stage["blocked"] == pytest.approx(1)


def test_operators_memory_sweep_and_comparison(layers):
    flags = ["--cut=t3", "--seconds=0.06", "--ops", "--sweep", "--compare", "--shape=t0=64x256"]
    flags += ["--engine=onnxruntime"]
    result = sluice_json("profile", layers, *flags)
    assert [s["weight_bytes"] for s in result["stages"]] == [3 * 2**18, 9 * 2**18]
    assert all(s["memory_bytes"] >= s["weight_bytes"] + 64 * 1024 for s in result["stages"])
    operators = result["operators"]
    assert [o["ms"] for o in operators] == sorted((o["ms"] for o in operators), reverse=True)
    assert sorted(o["stage"] for o in operators if o["op"] == "MatMul") == ["stage0"] * 3 + ["stage1"] * 9
    assert [point["concurrency"] for point in result["sweep"]][:4] == [1, 2, 4, 8]
    assert [row["name"].split()[-1] for row in result["compare"]] == [
        "plan",
        "model",
        "threads" if CPUS[1:] else "thread",
    ]
    text = sluice("profile", layers, *flags).stdout
    assert all(word in text for word in ("MatMul", "in flight", "of the whole model", "starved", "advice"))


@pytest.mark.threads
def test_an_open_loop_sends_at_its_rate_whatever_comes_back():
    result = sluice_json("profile", EXAMPLE, "--seconds=0.2", "--rate=2000")
    assert result["offered_rate"] == 2000
    assert result["requests"] + result["unfinished"] == pytest.approx(
        400, rel=0.15
    )  # the arrivals are seeded


@pytest.mark.parametrize(
    "flags", [["--rate=0"], ["--rate=nan"], ["--rate=5", "--concurrency=2"], ["--rate=1e6", "--seconds=9999"]]
)
def test_a_bad_load_is_wrong_usage(flags, layers):
    assert "rate" in refusal("profile", layers, "--stages=1", *flags, code=2)


def test_a_file_that_cannot_be_written_is_refused_before_measuring(tmp_path):
    assert "there is no folder" in refusal(
        "profile", EXAMPLE, "--seconds=9999", "--html", tmp_path / "no/x.html"
    )


def check_trace(trace):
    """Every request crosses the stages in order, and its flow begins, passes and ends in those very runs."""
    events = trace["traceEvents"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = {(e["tid"], e["ts"]): e for e in events if e["ph"] == "X"}
    flows = defaultdict(list)
    for event in events:
        if event.get("cat") == "flow":
            flows[event["id"]].append((event["ph"], slices[event["tid"], event["ts"]]))
    assert len(slices) == 3 * len(flows)
    for flow in flows.values():
        assert [(phase, run["name"]) for phase, run in flow] == list(zip("stf", STAGES, strict=True))
        runs = [run for _, run in flow]
        assert len({run["args"]["request"] for run in runs}) == 1
        assert all(threads[run["tid"]].startswith(run["name"] + " on cpu:") for run in runs)
        assert runs[0]["ts"] + runs[0]["dur"] <= runs[1]["ts"] + 0.01
    return len(flows)


def test_the_trace_follows_each_request(tmp_path):
    sluice("profile", EXAMPLE, "--seconds=0.02", "--trace", tmp_path / "trace.json")
    assert check_trace(json.loads((tmp_path / "trace.json").read_text())) > 0


@pytest.mark.threads
def test_a_daemon_reports_and_traces_its_last_requests():
    with Daemon(EXAMPLE, "--name=m", f"--device=cpu:{CPUS[0]}") as daemon:
        assert call(daemon, "/sluice/report")[1]["models"][0]["advice"] == "No request has run lately."
        assert check_trace(call(daemon, "/sluice/trace")[1]) == 0
        for count, kept in ((5, 5), (530, 512)):
            for _ in range(count):
                assert call(daemon, "/v2/models/m/infer", json_request(example_request()))[0] == 200
            # The last report stands in for that of a worker that is slow to give one.
            eventually(lambda kept=kept: check_trace(call(daemon, "/sluice/trace/m")[1]) == kept)
        [model] = call(daemon, "/sluice/report")[1]["models"]
        assert [(lane["stage"], len(lane["runs"])) for lane in model["timeline"]] == [(s, 24) for s in STAGES]
        assert model["stages"][1]["bytes_in"] == 72
        assert call(daemon, "/sluice/trace/other")[0] == 404


def test_dump_saves_what_crosses_each_cut(layers, tmp_path):
    request = example_request()
    run(EXAMPLE, request, tmp_path, "--dump", tmp_path / "dump")
    x, y = request.values()
    assert_same(dict(np.load(tmp_path / "dump/third.npz")), {"data_0": x + 1 + 2 + y + 3, "data_1": x - 2})

    request = {"t0": floats(2, 256)}
    run(layers, request, tmp_path, "--cut=t3", "--dump", tmp_path / "cut")
    front = Reference(save_layers(tmp_path / "front.onnx", count=3))
    assert_same(dict(np.load(tmp_path / "cut/stage1.npz")), front(request))
