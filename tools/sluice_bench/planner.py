"""`make bench-planner`: the planner's choices and predictions, and the time that its searches take."""

import argparse
import json
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

from sluice_bench.models import COMPARED, seeded_model
from sluice_bench.race import (
    FOLDER,
    MIB,
    Race,
    Result,
    device_flags,
    profile_command,
    run_timed,
    spread,
    two_cores,
    verdict,
)
from sluice_tools.program import SLUICE, sluice_json
from sluice_tools.workloads import KNOWN_OPTIMA, Document, plain_replication, random_workload, time_per_sample

MODELS = COMPARED | {"densenet121": seeded_model("densenet121")}
FREE, REPLICAS, THREADS, PIPELINE = CONTENDERS = (
    "free choice",
    "2 replicas",
    "2 intra-op threads",
    "forced 2 stages",
)
ROUNDS_PER_PLAN = 3
SEARCHES = {"chain": ["--no-replicas", "--contiguous"], "any": ["--no-replicas"], "replicas": []}


class ChoiceRace(Race):
    """Plans afresh every few rounds, so that a wrong choice counts as often as it is made."""

    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.model = MODELS[name].locate()
        self.shape_flags = MODELS[name].shape_flags()
        self.together = "--device=cpu:" + ",".join(map(str, cpus))
        self.predictions: dict[str, list[float]] = {FREE: [], PIPELINE: []}
        self.planning_seconds: list[float] = []
        self.choices: list[str] = []

    def bundle(self, contender: str) -> Path:
        return FOLDER / f"{self.name}-{contender.split()[0]}"

    def plan(self) -> None:
        for contender, flags in ((PIPELINE, ["--stages=2"]), (FREE, [])):
            began = time.monotonic()
            plan = sluice_json(
                "partition",
                self.model,
                self.together,
                *self.shape_flags,
                *flags,
                "-o",
                self.bundle(contender),
            )
            self.planning_seconds.append(time.monotonic() - began)
            self.predictions[contender] += [plan["predicted_throughput"]] * ROUNDS_PER_PLAN
        self.choices.append(plan["reason"].split(" ran at")[0])

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        if contender in self.predictions:
            return run_timed(profile_command(self.bundle(contender), *self.shape_flags), seconds)
        devices = device_flags(self.cpus) if contender == REPLICAS else [self.together]
        return run_timed(profile_command(self.model, "--stages=1", *devices, *self.shape_flags), seconds)

    def report(self) -> None:
        best = max(CONTENDERS[1:], key=lambda contender: self.median_ratio(contender, FREE))
        self.print_table({"x the best": best})
        print("  chosen: " + "; ".join(f"{c} ({self.choices.count(c)}x)" for c in sorted(set(self.choices))))
        share = self.median_ratio(FREE, best)
        verdict(share >= 0.97, f"free choice: {share:.3f} of {best}, target 0.97")
        for contender, predicted in self.predictions.items():
            ratios = [a / b for a, b in zip(predicted, self.rates(contender), strict=True)]
            within = sum(abs(ratio - 1) <= 0.1 for ratio in ratios)
            verdict(
                abs(statistics.median(ratios) - 1) <= 0.1,
                f"prediction for {contender}: {spread(ratios)} of the rate, target 0.9-1.1; "
                f"{within} of {len(ratios)} rounds within",
            )
        if self.name == "resnet50":
            verdict(
                max(self.planning_seconds) < 30,
                f"partitioning: {max(self.planning_seconds):.1f} s at most, target 30",
            )
        if self.name == "mobilenet_v2":
            cost = float(
                subprocess.run(SLUICE.with_name("statistics-cost"), capture_output=True, check=True).stdout
            )
            share = cost * statistics.median(self.rates(PIPELINE)) / len(self.cpus)
            verdict(
                share < 0.01,
                f"statistics: {1e9 * cost:.0f} ns a request, {share:.4%} of the cores, target 1%",
            )


def timed_search(file: Path, flags: list[str]) -> tuple[Document, float, int]:
    """The plan, which is checked against the objective, and the seconds and bytes that it took."""
    began = time.monotonic()
    peak = 0
    with (FOLDER / "plan.json").open("w+") as output:
        process = subprocess.Popen([SLUICE, "plan", file, *flags, "--json"], stdout=output)
        while process.poll() is None:  # wait4 would include the peak of this process, which forked it
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(1024 * int(kib) for kib in re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.01)
        seconds = time.monotonic() - began
        output.seek(0)
        plan = json.load(output)
    assert abs(time_per_sample(json.loads(file.read_text()), plan) / plan["time_per_sample"] - 1) < 1e-9
    return plan, seconds, peak


def report_searches() -> None:
    print("\nTime per sample, with the gap to the bound and the search's seconds")
    folder = os.environ.get("WORKLOADS")
    for name, optimum in KNOWN_OPTIMA.items() if folder else ():
        file = Path(f"{folder}/{name}_inference.json")
        results = {kind: timed_search(file, flags) for kind, flags in SEARCHES.items()}
        chain, scattered, replicated = (plan["time_per_sample"] for plan, _, _ in results.values())
        met = abs(chain / optimum - 1) < 5e-6 and results["chain"][1] < 20 and scattered <= chain
        figures = "; ".join(
            f"{kind} {p['time_per_sample']:.4f} ({p['gap']:.1%}, {s:.1f} s)"
            for kind, (p, s, _) in results.items()
        )
        verdict(met and replicated <= plain_replication(json.loads(file.read_text())), f"{name}: {figures}")
    if not folder:
        print("  SKIPPED the published workloads: set WORKLOADS to their folder")
    large = FOLDER / "large-workload.json"
    large.write_text(json.dumps(random_workload(10_000, accelerators=56, cpus=8)))
    for kind, flags in SEARCHES.items():
        plan, seconds, peak = timed_search(large, flags)
        verdict(
            seconds < 30 and peak < 1e9,
            f"10,000 nodes on 64 devices: {kind} {plan['time_per_sample']:.2f} "
            f"({plan['gap']:.1%}, {seconds:.1f} s, {peak / MIB:.0f} MiB)",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--plans", type=int, default=4, help=f"for each model, each with {ROUNDS_PER_PLAN} rounds"
    )
    parser.add_argument("--seconds", type=float, default=0.7, help="for each contender in each round")
    parser.add_argument("--parts", nargs="+", choices=[*MODELS, "searches"], default=[*MODELS, "searches"])
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for race in (ChoiceRace(name, two_cores()) for name in arguments.parts if name in MODELS):
        for number in range(arguments.plans * ROUNDS_PER_PLAN):
            if number % ROUNDS_PER_PLAN == 0:
                race.plan()
            race.run_round(number, arguments.seconds)
        race.report()
    if "searches" in arguments.parts:
        report_searches()


if __name__ == "__main__":
    main()
