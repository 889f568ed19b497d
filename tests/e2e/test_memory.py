"""Cuts that fit the devices' memory, hosts that are asked, and bundles from plans."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from sequence_support import save_history
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import SLUICE, Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES
from sluice_tools.relay import Relay
from support import CPUS, floats, needs_two_cpus, parse, refusal, run, save, sluice
from tvm_support import assert_equals_tvm

MIB = 2**20
HOSTS = [f"--device=grpc://127.0.0.1:{port}" for port in (1, 2, 3)]


def save_tables(file):
    """Its weights are in two tables that take no time, and its time is in layers with few weights."""
    text = """g (int64[1,64] ids) => (float[1,64,256] t6) { e0 = Gather(first, ids)  e1 = Gather(second, ids)  t0 = Add(e0, e1)"""
    text += (
        "".join(f' m{i} = MatMul(t{i}, "layers.{i}.weight") t{i + 1} = Tanh(m{i})' for i in range(6)) + "}"
    )
    weights = {f"layers.{i}.weight": floats(256, 256, seed=i) / 16 for i in range(6)}
    return save(
        parse(text, weights=weights | {"first": floats(8192, 256), "second": floats(8192, 256, seed=9)}), file
    )


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return save_tables(tmp_path_factory.mktemp("tables") / "m.onnx")


def weights_of(plan):
    return [stage["weight_bytes"] / MIB for stage in plan["stages"]]


def assert_equals_the_model(bundle, model, folder):
    request = {"ids": np.random.default_rng(0).integers(0, 8192, (1, 64))}
    assert_same(run(bundle, request, folder, "--device=cpu"), Reference(model)(request))


@pytest.mark.parametrize(
    "flags", [["--stages=2"], ["--stages=4"], ["--offline", *HOSTS]], ids=["two", "four", "hosts"]
)
def test_each_stage_fits(tables, flags, tmp_path):
    plan = sluice_json("partition", tables, "--memory=10MiB", *flags, "-o", tmp_path / "b")
    assert max(weights_of(plan)) <= 10
    assert plan["check"]["largest_difference"] < 1e-5
    assert_equals_the_model(tmp_path / "b", tables, tmp_path)


def test_a_device_has_a_size_of_its_own(tables, tmp_path):
    flags = ["--offline", "--stages=2", *HOSTS[:2], "--memory=20MiB", "--memory=GRPC://127.0.0.1:2=1MiB"]
    first, second = weights_of(sluice_json("partition", tables, *flags, "-o", tmp_path / "b"))
    assert (first > 16, second < 1) == (True, True)


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--memory=6MiB", "--stages=2"], 1, "of memory is missing"),
        (["--memory=10MiB", "--cut=t3"], 1, "does not fit"),
        (["--memory=1KiB"], 1, "one run may need"),
        (["--memory=grpc://127.0.0.1:9=1GiB"], 2, "is not among the devices"),
        (["--memory=lots"], 2, "--memory"),
        (["--memory=1GiB", "--memory=2GiB"], 2, "given twice"),
    ],
)
def test_what_does_not_fit_is_refused(tables, flags, code, message, tmp_path):
    assert message in refusal("partition", tables, *flags, "-o", tmp_path / "b", code=code)


def test_state_counts(tmp_path):
    def partition(*flags):
        return [
            "partition",
            save_history(tmp_path / "m.onnx"),
            "--state=seen=seen_next",
            "--memory=1MiB",
            "--device=cpu",
            *flags,
            "-o",
            tmp_path / "b",
        ]

    sluice(*partition("--context=1000", "--max-sequences=3"))  # 256 bytes for each position
    assert "does not fit" in refusal(*partition("--context=1000", "--max-sequences=5"))


def test_a_shared_weight_counts_once_if_the_whole_fits(tmp_path):
    body = " ".join(f"t{i + 1} = MatMul(t{i}, w)" for i in range(8))
    model = save(
        parse(f"g (float[1,512] t0) => (float[1,512] t8) {{ {body} }}", weights={"w": floats(512, 512) / 23}),
        tmp_path / "m.onnx",
    )
    assert weights_of(
        sluice_json("export", model, "--memory=2MiB", "--device=cpu", "-o", tmp_path / "b")
    ) == [1]


def test_a_tvm_module_is_cut_for_memory(tmp_path):
    model = FIXTURES / "residual/model"
    flags = ["--stages=3", "--memory=1GiB"]
    sluice("export", model, *flags, "-o", tmp_path / "b")
    assert_equals_tvm(tmp_path / "b", "residual", tmp_path)
    assert "does not fit" in refusal("export", model, "--stages=3", "--memory=4KiB", "-o", tmp_path / "b")


@pytest.mark.skipif(SLUICE.parts[-3] != "build", reason="sanitizers reserve memory of their own")
@pytest.mark.parametrize("external", [False, True])
def test_partitioning_needs_less_memory_than_the_model(external, tmp_path):
    count, width = 24, 2048
    body = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(count))
    weight = floats(width, width) / 45
    model = parse(
        f"g (float[N,{width}] t0) => (float[N,{width}] t{count}) {{ {body} }}",
        weights={f"w{i}": np.roll(weight, i) for i in range(count)},
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external)
    limit = ["sh", "-c", f'ulimit -d {300 * 1024} && exec "$@"', "-", SLUICE]  # the weights take 384 MiB
    subprocess.run(
        [
            *limit,
            "partition",
            tmp_path / "m.onnx",
            "--offline",
            *HOSTS,
            "--memory=150MiB",
            "-o",
            tmp_path / "b",
        ],
        check=True,
    )
    x = floats(2, width)
    answer = run(tmp_path / "b", {"t0": x}, tmp_path, "--device=cpu")
    for i in range(count):
        x = np.tanh(x @ np.roll(weight, i))
    assert_same(answer, {f"t{count}": x}, 1e-3)
    shutil.rmtree(tmp_path)


def test_cut_points_show_their_layer_and_the_weights_before_them(tables):
    cuts = {cut["tensor"]: cut for cut in sluice_json("inspect", tables, "--cuts")["cuts"]}
    assert (cuts["t0"]["layer"], cuts["t0"]["weight_bytes_before"]) == (None, 16 * MIB)
    assert (cuts["t3"]["layer"], cuts["t3"]["weight_bytes_before"]) == ("layers.2", 16.75 * MIB)
    assert "weights before" in sluice("inspect", tables, "--cuts").stdout


@needs_two_cpus
def test_hosts_that_are_up_are_measured(tables, tmp_path):
    small = ["sh", "-c", f'ulimit -d {2**20} && exec "$@"', "-", "taskset", "-c", str(CPUS[0])]
    with (
        Daemon("--empty", launcher=small) as first,
        Daemon("--empty") as second,
        Relay(second.grpc_address, 0.02) as far,
    ):
        hosts = [f"--device=grpc://{address}" for address in (first.grpc_address, far.address)]
        plan = sluice_json("partition", tables, "--stages=3", *hosts, HOSTS[0], "-o", tmp_path / "b")
    near, far = plan["hosts"]
    assert (near["cores"], near["memory_bytes"], far["cores"] > 1, far["memory_bytes"] > 2**30) == (
        1,
        2**30,
        True,
        True,
    )
    assert all(
        host[key] > 0 for host in (near, far) for key in ("flops", "link_bytes_per_second", "delay_ms")
    )
    assert plan["forecast"]["latency_ms"] > 3 * 2 * far["delay_ms"]
    assert_equals_the_model(tmp_path / "b", tables, tmp_path)


@pytest.fixture(scope="module")
def costs(tables):
    sluice("profile", tables, "--seconds=0.01", "--stages=1", "--costs", tables.with_name("costs.json"))
    return tables.with_name("costs.json")


def test_a_bundle_follows_a_plan_for_another_machine(tables, costs, tmp_path):
    plan = sluice_json(
        "plan", costs, "--device=cpu:100-102", "--memory=9MiB", "--memory=cpu:102=1MiB", "--no-replicas"
    )
    assert all(
        stage["device_weight_bytes"] <= (1 if stage["device"] == "cpu:102" else 9) * MIB
        for stage in plan["stages"]
    )
    (tmp_path / "plan.json").write_text(json.dumps(plan), encoding="utf-16")  # as PowerShell redirects it
    written = sluice_json("partition", tables, "--plan", tmp_path / "plan.json", "-o", tmp_path / "b")
    assert [(stage["devices"], stage["node_count"]) for stage in written["stages"]] == [
        (stage["devices"], len(stage["nodes"])) for stage in plan["stages"]
    ]
    assert_equals_the_model(tmp_path / "b", tables, tmp_path)


def test_a_plan_that_does_not_suit_the_model_is_refused(tables, costs, tmp_path):
    def refusal_of(plan, model=tables):
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        return refusal("partition", model, "--plan", tmp_path / "plan.json", "-o", tmp_path / "b")

    plan = sluice_json("plan", costs, "--stages=2")
    assert "it does not place node" in refusal_of(
        plan, save("g (float[4] x) => (float[4] y) { y = Neg(x) }", tmp_path / "m.onnx")
    )
    assert "which it reads" in refusal_of(plan | {"stages": plan["stages"][::-1]})
    assert "it is not a plan" in refusal_of(json.loads(costs.read_text()))
