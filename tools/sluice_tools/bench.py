"""`make bench`: a two-stage pipeline beside plain ONNX Runtime, on two cores."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sluice_tools import hub, seeded
from sluice_tools.client import Reference, Tensors, assert_same, infer_all
from sluice_tools.program import ROOT, SLUICE, Daemon, sluice_json

FOLDER = ROOT / "build/bench"
ONE_THREAD, TWO_THREADS, REPLICAS, PIPELINE = CONTENDERS = (
    "ONNX Runtime, 1 thread",
    "ONNX Runtime, 2 intra-op threads",
    "ONNX Runtime, 2 replicas",
    "Sluice, 2 stages",
)
SPEED_UP_TARGET = 1.85
SHARE_OF_REPLICAS_TARGET = 0.97
MEMORY_TARGET = 1.25
IDLE_TARGET = 0.01
IDLE_SECONDS = 3
MIB = 2**20


@dataclass
class Workload:
    locate: Callable[[], Path]
    inputs: list[str]
    shape: tuple[int, ...]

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


class Race:
    """One model's contenders. Every measurement is a fresh process, alone on the cores."""

    def __init__(self, name: str, cpus: list[int]) -> None:
        self.name, self.cpus, self.workload = name, cpus, WORKLOADS[name]
        self.model = self.workload.locate()
        self.bundle = FOLDER / name
        self.shape = "x".join(map(str, self.workload.shape))
        self.shape_flags = [f"--shape={tensor}={self.shape}" for tensor in self.workload.inputs]
        devices = [f"--device=cpu:{cpu}" for cpu in cpus]
        sluice_json("partition", self.model, "--stages", 2, *devices, *self.shape_flags, "-o", self.bundle)
        self.rates: dict[str, list[float]] = {contender: [] for contender in CONTENDERS}
        self.memory = dict.fromkeys(CONTENDERS, 0)
        self.core_evenness: list[float] = []  # the slower core's speed, over the mean of the two

    def command(self, contender: str, round_number: int) -> list[str]:
        if contender == PIPELINE:
            return [str(SLUICE), "profile", str(self.bundle), *self.shape_flags, "--json", "--quiet"]
        cpus = [self.cpus[round_number % 2]] if contender == ONE_THREAD else self.cpus
        peer = [str(SLUICE.with_name("ort-peer")), str(self.model), f"--shape={self.shape}"]
        return [
            *peer,
            "--cpus=" + ",".join(map(str, cpus)),
            *(["--replicas"] if contender == REPLICAS else []),
        ]

    def run_round(self, number: int, seconds: float) -> None:
        first = number % len(CONTENDERS)
        for contender in CONTENDERS[first:] + CONTENDERS[:first]:
            command = [*self.command(contender, number), f"--seconds={seconds}"]
            result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            self.rates[contender].append(result["throughput"])
            self.memory[contender] = max(self.memory[contender], result["peak_memory_bytes"])
            if contender == REPLICAS:
                self.core_evenness.append(2 * result["slowest_caller"] / result["throughput"])

    def ratios(self, contender: str, baseline: str) -> list[float]:
        return [a / b for a, b in zip(self.rates[contender], self.rates[baseline], strict=True)]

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


def spread(ratios: list[float]) -> str:
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def verdict(met: bool, text: str) -> None:
    print(f"  {'met   ' if met else 'MISSED'}  {text}")


def report(race: Race) -> None:
    served_memory, idle_share = race.serve()
    print(
        f"\n{race.name:34}{'requests/s':>10}{'best':>8}{'x one thread':>19}{'x replicas':>19}{'peak MiB':>10}"
    )
    for contender, rates in race.rates.items():
        print(
            f"  {contender:32}{statistics.median(rates):10.1f}{max(rates):8.1f}"
            f"{spread(race.ratios(contender, ONE_THREAD)):>19}{spread(race.ratios(contender, REPLICAS)):>19}"
            f"{race.memory[contender] / MIB:10.0f}"
        )
    print(f"  The slower core, which paces a pipeline, ran at {spread(race.core_evenness)} of the mean.")
    speed_up = statistics.median(race.ratios(PIPELINE, ONE_THREAD))
    if speed_up >= SPEED_UP_TARGET or statistics.median(race.ratios(REPLICAS, ONE_THREAD)) >= SPEED_UP_TARGET:
        verdict(speed_up >= SPEED_UP_TARGET, f"speed: {speed_up:.3f}x one thread, target {SPEED_UP_TARGET}")
    else:
        share = statistics.median(race.ratios(PIPELINE, REPLICAS))
        verdict(
            share >= SHARE_OF_REPLICAS_TARGET,
            f"speed: {share:.3f}x the replicas, target {SHARE_OF_REPLICAS_TARGET}, "
            f"as they fall short of {SPEED_UP_TARGET}x",
        )
    memory = max(served_memory, race.memory[PIPELINE]) / race.memory[ONE_THREAD]
    verdict(
        memory <= MEMORY_TARGET,
        f"memory: {memory:.2f}x one plain process, target {MEMORY_TARGET}; "
        f"the daemon peaked at {served_memory / MIB:.0f} MiB",
    )
    verdict(idle_share < IDLE_TARGET, f"idle daemon: {idle_share:.3%} of a core, target {IDLE_TARGET:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="at least 2")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contender in each round")
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    machine = sluice_json("devices")
    cpus = [core["cpus"][0] for core in machine["cores"] if core["cpus"][0] in machine["usable_cpus"]][:2]
    if len(cpus) < 2 or arguments.rounds < 2:
        sys.exit("The benchmark needs two cores and two rounds.")

    races = [Race(name, cpus) for name in arguments.models]
    for number in range(arguments.rounds):
        print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
        for race in races:
            race.run_round(number, arguments.seconds)
    print(f"{machine['cpu_model']}, CPUs {cpus}: medians of {arguments.rounds} rounds, with quartiles")
    for race in races:
        report(race)


if __name__ == "__main__":
    main()
