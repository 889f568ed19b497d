"""How long ResNet-50 takes to partition, and a daemon to start again from its cache."""

import json
import shutil
import statistics
import time

from sluice_bench import peers
from sluice_bench.models import COMPARED
from sluice_bench.race import FOLDER, Race, Result, run_timed, spread, verdict
from sluice_tools.program import Daemon, sluice_json

PLAIN, RESTART = CONTENDERS = ("ONNX Runtime loads it", "Sluice is ready, from its cache")
RESTART_TARGET = 1.5
PARTITION_TARGET_SECONDS = 30


class StartRace(Race):
    """Each is timed from the start of its process. The rates are starts a second."""

    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.file, self.config = COMPARED["resnet50"].locate(), FOLDER / "restart.yaml"
        self.plain_load = peers.onnx_runtime(COMPARED["resnet50"], cpus[:1], "--load-only")

    def set_up(self) -> None:
        shutil.rmtree(FOLDER / "cache", ignore_errors=True)
        settings = {"server": {"cache": "cache"}, "models": {"m": {"source": str(self.file)}}}
        self.config.write_text(json.dumps(settings))
        self.measure(RESTART, 0, 0)

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        began = time.perf_counter()
        if contender == PLAIN:
            result = run_timed(self.plain_load, seconds)
            return result | {"throughput": 1 / (time.perf_counter() - began)}
        with Daemon("--config", self.config) as daemon:
            return {
                "throughput": 1 / (time.perf_counter() - began),
                "peak_memory_bytes": daemon.peak_memory_bytes(),
            }

    def report(self) -> None:
        self.print_table({})
        ratios = self.ratios(PLAIN, RESTART)
        taken = 1 / statistics.median(self.rates(RESTART))
        verdict(
            statistics.median(ratios) <= RESTART_TARGET,
            f"restart: {taken:.2f} s, {spread(ratios)} x a plain load, target {RESTART_TARGET}",
        )
        began = time.perf_counter()
        sluice_json("partition", self.file, "-o", FOLDER / "partitioned")
        taken = time.perf_counter() - began
        verdict(
            taken <= PARTITION_TARGET_SECONDS,
            f"partition: {taken:.1f} s, target {PARTITION_TARGET_SECONDS} s",
        )
