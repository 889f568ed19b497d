"""Contenders that take turns on the same cores."""

import json
import statistics
import subprocess
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from sluice_tools.program import ROOT, SLUICE, sluice_json

FOLDER = ROOT / "build/bench"
PEERS = ROOT / "build/peers-env"
SPEED_UP_TARGET = 1.85
MIB = 2**20

Result = dict[str, Any]  # with at least `throughput` and `peak_memory_bytes`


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


def run_timed(command: Sequence[object], seconds: float) -> Result:
    """A fresh process, which takes --seconds and prints its result as JSON."""
    words = [*map(str, command), f"--seconds={seconds}"]
    result: Result = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
    return result


class Race(ABC):
    """Contenders at one piece of work. Each is measured while the others are idle."""

    def __init__(self, name: str, cpus: list[int], contenders: Sequence[str]) -> None:
        self.name, self.cpus, self.contenders = name, cpus, list(contenders)
        self.results: dict[str, list[Result]] = defaultdict(list)
        self.running = ExitStack()  # the servers, until the race has been reported

    def set_up(self) -> None:  # noqa: B027 (most races start no server)
        """Starts what runs through all rounds."""

    @abstractmethod
    def measure(self, contender: str, round_number: int, seconds: float) -> Result: ...

    @abstractmethod
    def report(self) -> None: ...

    def run_round(self, number: int, seconds: float) -> None:
        first = number % len(self.contenders)
        for contender in self.contenders[first:] + self.contenders[:first]:
            self.results[contender].append(self.measure(contender, number, seconds))

    def fastest(self, contenders: Iterable[str]) -> str:
        return max(contenders, key=lambda contender: statistics.median(self.rates(contender)))

    def judge(self, contender: str, peer: str, target: float) -> None:
        ratios = self.ratios(contender, peer)
        verdict(
            statistics.median(ratios) >= target, f"{contender}: {spread(ratios)} x {peer}, target {target}"
        )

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
        print(f"\n{self.name:46}{'requests/s':>10}{'best':>10}{titles}{'peak MiB':>10}")
        for contender in self.contenders:
            rates = self.rates(contender)
            ratios = "".join(f"{spread(self.ratios(contender, other)):>19}" for other in baselines.values())
            print(
                f"  {contender:44}{statistics.median(rates):10.1f}{max(rates):10.1f}{ratios}"
                f"{self.memory(contender) / MIB:10.0f}"
            )
