"""`--tolerance` and `--samples`. Which precisions exist and win depends on the CPU; tests/unit has the search."""

import numpy as np
import pytest

from service_support import write_config
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from support import CPUS, floats, manifest, parse, refusal, run, save, save_layers, sluice


@pytest.fixture
def model(tmp_path):
    return save_layers(tmp_path / "m.onnx", 4)


@pytest.fixture
def samples(tmp_path):
    folder = tmp_path / "samples"
    folder.mkdir()
    for seed in range(4):
        np.savez(folder / f"{seed}.npz", t0=floats(256, 256, seed=seed))
    (folder / "._0.npz").write_text("as macOS leaves them")
    return folder


@pytest.mark.parametrize("tolerance", [1e-5, 0.05])
def test_a_bundle_stays_within_its_tolerance_on_other_requests(tolerance, model, samples, tmp_path):
    plan = sluice_json(
        "partition", model, f"--tolerance={tolerance}", "--samples", samples, "-o", tmp_path / "m"
    )
    lowering = plan["lowering"]
    assert (lowering["samples"], lowering["held_out"]) == (2, 2)
    assert max(lowering["error"], lowering["held_out_error"]) <= tolerance
    recorded = manifest(tmp_path / "m")["stages"].values()
    assert [stage.get("precision", "fp32") for stage in recorded] == [
        stage["precision"] for stage in plan["stages"]
    ]
    assert (lowering["gain"] > 1) == any(
        "precision" in stage or "flush_underflow" in stage for stage in recorded
    )
    request = {"t0": floats(256, 256, seed=9)}
    assert_same(run(tmp_path / "m", request, tmp_path), Reference(model)(request), tolerance)


def test_without_one_nothing_is_lowered_and_profile_says_what_would_be_gained(model):
    profile = sluice_json("profile", model, "--shape=t0=4096x256", "--seconds=0.1")
    assert {(stage["precision"], stage["flush_underflow"]) for stage in profile["stages"]} == {
        ("fp32", False)
    }
    assert profile["lower_precision"] is None or profile["lower_precision"]["gain"] > 1


@pytest.mark.parametrize("tolerance", [None, 1e-9])
def test_the_plans_check_and_its_tolerance_cover_whichever_engine_won(tolerance, tmp_path):
    text = """g (float[1,3,224,224] x) => (y) {
        a = Conv(x, first)  b = Conv<group=30>(a, each)  y = Conv<strides=[8,8]>(b, last) }"""
    # ONNX Runtime has no fast kernel for 30 groups, so OpenVINO usually wins.
    weights = {"first": floats(30, 3, 1, 1), "each": floats(30, 1, 5, 5), "last": floats(64, 30, 3, 3)}
    model, request = save(parse(text, weights=weights), tmp_path / "m.onnx"), {"x": floats(1, 3, 224, 224)}
    for seed in range(2):
        np.savez(tmp_path / f"{seed}.npz", x=floats(1, 3, 224, 224, seed=seed))
    flags = ["--stages=1", f"--device=cpu:{CPUS[0]}", "--input", tmp_path / "0.npz"]
    flags += [f"--tolerance={tolerance}", "--samples", tmp_path] if tolerance else []
    plan = sluice_json("partition", model, *flags, "-o", tmp_path / "m")
    difference = assert_same(run(tmp_path / "m", request, tmp_path), Reference(model)(request))
    assert difference <= 1.01 * plan["check"]["largest_difference"], plan["reason"]
    assert tolerance is None or difference <= tolerance


def test_a_daemon_keeps_its_choice_until_a_sample_changes(model, samples, tmp_path):
    settings = {"source": str(model), "tolerance": 0.05, "samples": "samples", "stages": 1}
    config, plans = write_config(tmp_path, {"m": settings}, cache=str(tmp_path / "cache")), []
    for seed in (3, 3, 7):
        if seed == 7:
            np.savez(samples / "3.npz", t0=floats(256, 256, seed=seed))
        with Daemon("--config", config) as daemon:
            plans.append(sluice_json("status", f"http://{daemon.address}")["models"][0]["plan"])
            request = {"t0": floats(256, 256, seed=seed)}
            assert_same(infer_all(daemon.address, "m", [request])[0], Reference(model)(request), 0.05)
    assert ["(cached)" in plan for plan in plans] == [False, True, False]


@pytest.mark.parsers
def test_mistakes_are_explained(model, samples, tmp_path):
    def refused(*flags, code=1):
        return refusal("export", model, *flags, "-o", tmp_path / "m", code=code)

    assert "--samples" in refused("--tolerance=0.01", code=2)
    for wrong in ("5%", "0", "2", "nan"):
        assert "is not a tolerance" in refused(f"--tolerance={wrong}", "--samples", samples, code=2)
    assert "is not a folder" in refused("--tolerance=0.01", "--samples", model)
    assert "has no samples" in refused("--tolerance=0.01", "--samples", tmp_path)
    np.savez(samples / "3.npz", other=floats(1, 256))
    assert "3.npz: " in refused("--tolerance=0.01", "--samples", samples)
    for seed in (1, 2, 3):
        (samples / f"{seed}.npz").unlink()
    assert "another to hold out" in refused("--tolerance=0.01", "--samples", samples)
    config = write_config(tmp_path, {"m": {"source": str(model), "tolerance": 0.01}})
    assert "`tolerance` needs `samples`" in refusal("check", config)


def test_it_has_no_effect_on_a_model_with_state(samples, tmp_path):
    text = (
        "g (float[256,256] t0, float[256,256] h) => (y, next) { next = Add(t0, h)  y = MatMul(next, next) }"
    )
    flags = ["--state=h=next", "--tolerance=0.05", "--samples", samples, "-o", tmp_path / "m"]
    assert (
        "errors would add up along a sequence"
        in sluice("export", save(parse(text), tmp_path / "s.onnx"), *flags).stderr
    )
