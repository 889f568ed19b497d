"""Plans with a tolerance, beside ONNX Runtime in FP32 and OpenVINO in BF16."""

import shutil
from pathlib import Path

import numpy as np

from sluice_bench import peers
from sluice_bench.models import COMPARED, PRETRAINED_RESNET, photographs
from sluice_bench.race import FOLDER, Race, Result, profile_command, run_timed, verdict
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json

FP32, FLUSHED, BF16, SLUICE = (
    "ONNX Runtime, FP32, 2 replicas",
    "the same, flushing underflow",
    "OpenVINO, BF16, 2 streams",
    "Sluice, with the tolerance",
)
ON_PHOTOGRAPHS = "resnet50_photographs"
RACES = [*(f"{name}_tolerance" for name in COMPARED), ON_PHOTOGRAPHS]
SAMPLES = 4
SHARE_OF_BF16_TARGET = 0.98


class ToleranceRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        if name == ON_PHOTOGRAPHS:
            self.model, self.tolerance, self.gain_target, requests = (
                PRETRAINED_RESNET,
                0.01,
                1.3,
                photographs(),
            )
        else:
            self.model, self.tolerance, self.gain_target = (
                COMPARED[name.removesuffix("_tolerance")],
                0.05,
                1.5,
            )
            requests = [self.model.request(np.random.default_rng(seed)) for seed in range(3 * SAMPLES)]
        self.file, self.bundle, self.unseen = self.model.locate(), FOLDER / name, requests[SAMPLES:]
        self.samples = FOLDER / "samples"
        shutil.rmtree(self.samples, ignore_errors=True)
        self.samples.mkdir()
        for number, request in enumerate(requests[:SAMPLES]):
            np.savez(self.samples / f"{number}.npz", allow_pickle=False, **request)
        flags = [f"--tolerance={self.tolerance}", "--samples", self.samples]
        self.plan = sluice_json("partition", self.file, *flags, "-o", self.bundle)
        flushes = any(stage["flush_underflow"] for stage in self.plan["stages"])
        devices = sluice_json("devices")["openvino"]["devices"]
        self.has_bf16 = any(
            each["device"] == "openvino:CPU" and "bf16" in each["precisions"] for each in devices
        )
        super().__init__(name, cpus, [FP32, *[FLUSHED] * flushes, *[BF16] * self.has_bf16, SLUICE])
        self.request: Path = self.samples / "0.npz"
        self.answer = FOLDER / "answer.npz"
        np.savez(self.answer, allow_pickle=False, **Reference(self.file)(requests[0]))

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        if contender == SLUICE:
            command = profile_command(self.bundle, "--input", self.request)
        elif contender == BF16:
            command = peers.openvino(self.file, self.request, self.answer, "--streams=2", "--precision=bf16")
        else:
            flags = ["--replicas", *["--flush-underflow"] * (contender == FLUSHED)]
            command = peers.onnx_runtime(self.model, self.cpus, *flags)
        return run_timed(command, self.model.seconds_for(seconds))

    def report(self) -> None:
        self.print_table({"x FP32": FP32})
        print(f"  The plan: {self.plan['reason']}")
        with Daemon(self.bundle, "--name=m") as daemon:
            answers = infer_all(daemon.address, "m", self.unseen)
        reference = Reference(self.file)
        error = max(
            assert_same(answer, reference(request), 1)
            for answer, request in zip(answers, self.unseen, strict=True)
        )
        verdict(
            error <= self.tolerance,
            f"error on {len(answers)} other requests: {error:.2g}, within {self.tolerance}",
        )
        if not self.has_bf16:
            print("  SKIPPED: the speed targets are for a CPU with BF16")
            return
        self.judge(SLUICE, FP32, self.gain_target)
        if self.name != ON_PHOTOGRAPHS:
            self.judge(SLUICE, BF16, SHARE_OF_BF16_TARGET)
