"""Contenders that take turns on the same cores."""

import json
import statistics
import subprocess
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sluice_tools.program import ROOT, SLUICE, sluice_json

FOLDER = ROOT / "build/bench"
SPEED_UP_TARGET = 1.85
MIB = 2**20


def spread(ratios: list[float]) -> str:
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def verdict(met: bool, text: str) -> None:
    print(f"  {'met   ' if met else 'MISSED'}  {text}")


def two_cores() -> list[int]:
    machine = sluice_json("devices")
    cpus = [core["cpus"][0] for core in machine["cores"] if core["cpus"][0] in machine["usable_cpus"]][:2]
    if len(cpus) < 2:
        sys.exit("The benchmark needs two cores.")
    return cpus


def profile_command(*arguments: object) -> list[object]:
    return [SLUICE, "profile", *arguments, "--json", "--quiet"]


def device_flags(cpus: list[int]) -> list[str]:
    return [f"--device=cpu:{cpu}" for cpu in cpus]


class Race(ABC):
    """One model's contenders. Every measurement is a fresh process, alone on the cores."""

    def __init__(self, name: str, cpus: list[int], contenders: Sequence[str]) -> None:
        self.name, self.cpus, self.contenders = name, cpus, list(contenders)
        self.results: dict[str, list[dict[str, Any]]] = defaultdict(list)

    @abstractmethod
    def command(self, contender: str, round_number: int) -> list[object]:
        """It takes --seconds, and prints JSON with `throughput` and `peak_memory_bytes`."""

    @abstractmethod
    def report(self) -> None: ...

    def run_round(self, number: int, seconds: float) -> None:
        first = number % len(self.contenders)
        for contender in self.contenders[first:] + self.contenders[:first]:
            command = [*map(str, self.command(contender, number)), f"--seconds={seconds}"]
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            self.results[contender].append(json.loads(output))

    def rates(self, contender: str) -> list[float]:
        return [result["throughput"] for result in self.results[contender]]

    def memory(self, contender: str) -> int:
        return max(int(result["peak_memory_bytes"]) for result in self.results[contender])

    def ratios(self, contender: str, baseline: str) -> list[float]:
        return [a / b for a, b in zip(self.rates(contender), self.rates(baseline), strict=True)]

    def median_ratio(self, contender: str, baseline: str) -> float:
        return statistics.median(self.ratios(contender, baseline))

    def print_table(self, baselines: dict[str, str]) -> None:
        """`baselines` has a column's title for each contender to compare with."""
        titles = "".join(f"{title:>19}" for title in baselines)
        print(f"\n{self.name:34}{'requests/s':>10}{'best':>8}{titles}{'peak MiB':>10}")
        for contender in self.contenders:
            rates = self.rates(contender)
            ratios = "".join(f"{spread(self.ratios(contender, other)):>19}" for other in baselines.values())
            print(
                f"  {contender:32}{statistics.median(rates):10.1f}{max(rates):8.1f}{ratios}"
                f"{self.memory(contender) / MIB:10.0f}"
            )
