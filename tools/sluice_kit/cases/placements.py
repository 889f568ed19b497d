"""Whole networks on the GPU: uncut, in three stages, and split with the CPU."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

from sluice_kit import checks, client, daemons, networks, tvm_modules
from sluice_kit.case import Context, SkipError
from sluice_kit.client import Tensors
from sluice_kit.host import GPU
from sluice_tools.program import SLUICE, sluice_json

CLIENTS = 16
PASSES = 4  # so that buffers are used again

PLACEMENTS = {"whole": [GPU], "three-stages": [GPU] * 3, "cpu-and-gpu": ["cpu", GPU]}


def export(context: Context, source: Path, placement: str) -> Path:
    bundle, devices = context.folder / "bundle", PLACEMENTS[placement]
    flags = [f"--stages={len(devices)}", *(f"--device={device}" for device in dict.fromkeys(devices))]
    stages = sluice_json("export", source, *flags, "-o", bundle)["stages"]
    context.record(stages=[{key: stage[key] for key in ("devices", "node_count")} for stage in stages])
    found = [
        device if device == GPU else device.split(":")[0] for stage in stages for device in stage["devices"]
    ]
    assert found == devices, f"the stages are on {found}"
    return bundle


def requests_and_answers(context: Context, network: str, count: int) -> tuple[list[Tensors], list[Tensors]]:
    requests = [networks.request_for(context, network, seed) for seed in range(count)]
    expected = checks.on_cpu(networks.model_of(context, network), requests)
    checks.assert_distinct(expected)
    return requests, expected


def assert_serves(context: Context, bundle: Path, requests: list[Tensors], expected: list[Tensors]) -> None:
    with daemons.serve(context, bundle) as daemon:
        answers = client.infer_all(daemon.address, PASSES * requests, CLIENTS)
    shutil.rmtree(bundle)
    context.note(
        f"{len(answers)} answers to {CLIENTS} clients, {checks.compare(context, answers, PASSES * expected)}"
    )


def serve_onnx(network: str, placement: str, context: Context) -> None:
    bundle = export(context, networks.model_to_cut(context, network), placement)
    assert_serves(context, bundle, *requests_and_answers(context, network, CLIENTS))


def serve_tvm(placement: str, context: Context) -> None:
    module = tvm_modules.module_of(
        context, "resnet18_mixed" if "cpu" in PLACEMENTS[placement] else "resnet18"
    )
    requests, expected = requests_and_answers(context, "resnet18", CLIENTS)
    assert_serves(context, export(context, module, placement), requests, tvm_modules.as_tvm_answers(expected))


def run_tvm_under_sanitizer(context: Context) -> None:
    """TVM's stages, since every allocation and launch in them is Sluice's own."""
    sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if sanitizer is None:
        raise SkipError("the host has no compute-sanitizer")
    bundle = export(context, tvm_modules.module_of(context, "resnet18"), "three-stages")
    requests, expected = requests_and_answers(context, "resnet18", 4)
    inputs, outputs, findings = (context.folder / name for name in ("inputs", "outputs", "findings"))
    inputs.mkdir()
    for number, request in enumerate(requests):
        np.savez(inputs / f"{number}.npz", allow_pickle=False, **request)

    flags = ["--tool=memcheck", "--error-exitcode=1", "--print-limit=10", f"--log-file={findings}"]
    command = [sanitizer, *flags, SLUICE, "run", bundle, "--input-dir", inputs, "-o", outputs]
    finished = subprocess.run(list(map(str, command)), check=False)
    print(findings.read_text())
    assert finished.returncode == 0, f"compute-sanitizer ended with {finished.returncode}"
    assert "ERROR SUMMARY: 0 errors" in findings.read_text(), "compute-sanitizer gave no summary"
    answers = [dict(np.load(file)) for file in sorted(outputs.iterdir())]
    context.note(f"no errors, {checks.compare(context, answers, tvm_modules.as_tvm_answers(expected))}")
