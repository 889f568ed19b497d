"""ONNX models, in a two-stage pipeline and in plain ONNX Runtime."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sluice_tools import hub, seeded
from sluice_tools.client import Reference, Tensors, assert_same, infer_all
from sluice_tools.program import SLUICE, Daemon, sluice_json
from sluice_tools.race import (
    FOLDER,
    MIB,
    SPEED_UP_TARGET,
    Race,
    device_flags,
    profile_command,
    spread,
    verdict,
)

ONE_THREAD, TWO_THREADS, REPLICAS, PIPELINE = CONTENDERS = (
    "ONNX Runtime, 1 thread",
    "ONNX Runtime, 2 intra-op threads",
    "ONNX Runtime, 2 replicas",
    "Sluice, 2 stages",
)
SHARE_OF_REPLICAS_TARGET = 0.97
MEMORY_TARGET = 1.25
IDLE_TARGET = 0.01
IDLE_SECONDS = 3


@dataclass
class Workload:
    locate: Callable[[], Path]
    inputs: list[str]
    shape: tuple[int, ...]

    def shape_flags(self) -> list[str]:
        return [f"--shape={tensor}={'x'.join(map(str, self.shape))}" for tensor in self.inputs]

    def request(self, random: np.random.Generator) -> Tensors:
        if self.inputs == ["image"]:
            return {"image": random.random(self.shape, np.float32)}
        return {
            name: random.integers(0, 30000 if name == "input_ids" else 2, self.shape) for name in self.inputs
        }


WORKLOADS = {
    "resnet50": Workload(lambda: seeded.generate("resnet50", FOLDER), ["image"], (1, 3, 224, 224)),
    "mobilenet_v2": Workload(lambda: seeded.generate("mobilenet_v2", FOLDER), ["image"], (1, 3, 224, 224)),
    "minilm": Workload(hub.minilm, ["input_ids", "attention_mask", "token_type_ids"], (1, 128)),
}


class OnnxRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.workload = WORKLOADS[name]
        self.model = self.workload.locate()
        self.bundle = FOLDER / name
        self.shape = "x".join(map(str, self.workload.shape))
        self.shape_flags = self.workload.shape_flags()
        flags = [*device_flags(cpus), *self.shape_flags]
        sluice_json("partition", self.model, "--stages", 2, *flags, "-o", self.bundle)

    def command(self, contender: str, round_number: int) -> list[object]:
        if contender == PIPELINE:
            return profile_command(self.bundle, *self.shape_flags)
        cpus = [self.cpus[round_number % 2]] if contender == ONE_THREAD else self.cpus
        peer = [SLUICE.with_name("ort-peer"), self.model, f"--shape={self.shape}"]
        return [
            *peer,
            "--cpus=" + ",".join(map(str, cpus)),
            *(["--replicas"] if contender == REPLICAS else []),
        ]

    def serve(self) -> tuple[int, float]:
        """Checks a daemon's answers, then gives its peak memory and its share of a core when idle."""
        random = np.random.default_rng(0)
        requests = [self.workload.request(random) for _ in range(32)]
        reference = Reference(self.model)
        with Daemon(self.bundle) as daemon:
            for request, answer in zip(requests, infer_all(daemon.address, self.name, requests), strict=True):
                assert_same(answer, reference(request))
            before = daemon.cpu_seconds()
            time.sleep(IDLE_SECONDS)
            return daemon.peak_memory_bytes(), (daemon.cpu_seconds() - before) / IDLE_SECONDS

    def report(self) -> None:
        served_memory, idle_share = self.serve()
        self.print_table({"x one thread": ONE_THREAD, "x replicas": REPLICAS})
        evenness = [2 * result["slowest_caller"] / result["throughput"] for result in self.results[REPLICAS]]
        print(f"  The slower core, which paces a pipeline, ran at {spread(evenness)} of the mean.")
        speed_up = self.median_ratio(PIPELINE, ONE_THREAD)
        if max(speed_up, self.median_ratio(REPLICAS, ONE_THREAD)) >= SPEED_UP_TARGET:
            verdict(
                speed_up >= SPEED_UP_TARGET, f"speed: {speed_up:.3f}x one thread, target {SPEED_UP_TARGET}"
            )
        else:
            share = self.median_ratio(PIPELINE, REPLICAS)
            verdict(
                share >= SHARE_OF_REPLICAS_TARGET,
                f"speed: {share:.3f}x the replicas, target {SHARE_OF_REPLICAS_TARGET}, "
                f"as they fall short of {SPEED_UP_TARGET}x",
            )
        memory = max(served_memory, self.memory(PIPELINE)) / self.memory(ONE_THREAD)
        verdict(
            memory <= MEMORY_TARGET,
            f"memory: {memory:.2f}x one plain process, target {MEMORY_TARGET}; "
            f"the daemon peaked at {served_memory / MIB:.0f} MiB",
        )
        verdict(
            idle_share < IDLE_TARGET, f"idle daemon: {idle_share:.3%} of a core, target {IDLE_TARGET:.0%}"
        )
