"""Sluice at one size and at ten times that. Time and memory may grow no faster than the work."""

import json
import statistics
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from sluice_bench.loads import Call, HttpLoad, example_call
from sluice_bench.race import FOLDER, Race, Result, profile_command, run_timed, spread, verdict
from sluice_tools.client import assert_same, infer_all
from sluice_tools.program import Daemon
from sluice_tools.three_stage import EXAMPLE, HEADER

GROWTH = 10


def write_chain(stages: int, width: int) -> tuple[Path, Call]:
    """A pipeline file whose stages each add 1."""
    folder = FOLDER / f"chain-{stages}-{width}"
    folder.mkdir(exist_ok=True)
    text = f"g (float[{width}] x) => (float[{width}] y) <float one = {{1}}> {{ y = Add(x, one) }}"
    onnx.save(onnx.parser.parse_model(HEADER + text), folder / "add.onnx")
    sources = ["input.x", *(f"s{i}.y" for i in range(stages))]
    chain = {f"s{i}": {"model": "add.onnx", "inputs": {"x": sources[i]}} for i in range(stages)}
    (folder / "chain.yaml").write_text(json.dumps({"stages": chain, "outputs": {"y": sources[-1]}}))
    x = np.random.default_rng(0).random(width, np.float32)
    return folder / "chain.yaml", Call("chain", {"x": x}, {"y": x + np.float32(stages)})


class GrowthRace(Race):
    """`sizes` has the smaller contender first."""

    def __init__(self, name: str, cpus: list[int], sizes: dict[str, int], requests_growth: int = 1) -> None:
        super().__init__(name, cpus, list(sizes))
        self.sizes, self.requests_growth = sizes, requests_growth
        self.served: dict[str, tuple[HttpLoad, Daemon]] = {}

    def serve(self, contender: str, source: Path, load: HttpLoad) -> None:
        daemon = Daemon(source, "--name", load.call.model, "--queue", load.connections)
        self.served[contender] = load, self.running.enter_context(daemon)

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        load, daemon = self.served[contender]
        return load.measure(daemon, seconds)

    def report(self) -> None:
        small, large = self.contenders
        self.print_table({})
        times = [self.requests_growth * ratio for ratio in self.ratios(small, large)]
        verdict(
            statistics.median(times) <= GROWTH, f"{GROWTH} times the work takes {spread(times)} x the time"
        )
        memory = self.memory(large) / self.memory(small)
        verdict(memory <= GROWTH, f"and {memory:.2f} x the memory")


class StagesRace(GrowthRace):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, {"10 stages": 10, "100 stages": 100})
        self.chains = {contender: write_chain(stages, 9) for contender, stages in self.sizes.items()}

    def set_up(self) -> None:
        for file, call in self.chains.values():
            with Daemon(file) as daemon:
                assert_same(infer_all(daemon.address, call.model, [call.request])[0], call.answer)

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        return run_timed(profile_command(self.chains[contender][0]), seconds)


class ConnectionsRace(GrowthRace):
    """The work is one request on each connection."""

    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, {"100 connections": 100, "1,000 connections": 1000}, GROWTH)

    def set_up(self) -> None:
        for contender, connections in self.sizes.items():
            self.serve(contender, EXAMPLE, HttpLoad(example_call(), connections, binary=False, heavy=False))


class TensorsRace(GrowthRace):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, {"1 MB tensors": 10**6, "10 MB tensors": 10**7})

    def set_up(self) -> None:
        for contender, size in self.sizes.items():
            file, call = write_chain(3, size // 4)
            self.serve(contender, file, HttpLoad(call, 4, binary=True, heavy=False))
