"""ONNX models in one process: in Sluice, in plain ONNX Runtime and in OpenVINO."""

import time

import numpy as np

from sluice_bench import peers
from sluice_bench.models import COMPARED, bundle_of
from sluice_bench.race import (
    FOLDER,
    MIB,
    SPEED_UP_TARGET,
    Race,
    Result,
    profile_command,
    run_timed,
    spread,
    verdict,
)
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon

ONE_THREAD, TWO_THREADS, REPLICAS, VINO_THREADS, VINO_STREAMS, PIPELINE, FREE = CONTENDERS = (
    "ONNX Runtime, 1 thread",
    "ONNX Runtime, 2 intra-op threads",
    "ONNX Runtime, 2 replicas",
    "OpenVINO, 2 threads",
    "OpenVINO, 2 streams",
    "Sluice, 2 stages",
    "Sluice, free choice",
)
BEST_PEER_TARGET = 0.99
SHARE_TARGET = 0.97
MEMORY_TARGET = 1.25
IDLE_TARGET = 0.01
IDLE_SECONDS = 3


class OnnxRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.model = COMPARED[name]
        self.file = self.model.locate()
        self.bundles = {PIPELINE: bundle_of(name, "--stages=2"), FREE: bundle_of(name)}
        request = self.model.request(np.random.default_rng(0))
        self.request, self.answer = FOLDER / "request.npz", FOLDER / "answer.npz"
        np.savez(self.request, allow_pickle=False, **request)
        np.savez(self.answer, allow_pickle=False, **Reference(self.file)(request))

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        if contender in self.bundles:
            command = profile_command(self.bundles[contender], "--input", self.request)
        elif contender in (VINO_THREADS, VINO_STREAMS):
            streams = 2 if contender == VINO_STREAMS else 1
            command = peers.openvino(self.file, self.request, self.answer, f"--streams={streams}")
        else:
            cpus = [self.cpus[round_number % 2]] if contender == ONE_THREAD else self.cpus
            command = peers.onnx_runtime(self.model, cpus, *["--replicas"] * (contender == REPLICAS))
        return run_timed(command, self.model.seconds_for(seconds))

    def serve(self, contender: str) -> tuple[int, float]:
        """Checks a daemon's answers, then gives its peak memory and its share of a core when idle."""
        random = np.random.default_rng(0)
        requests = [self.model.request(random) for _ in range(12)]
        reference = Reference(self.file)
        with Daemon(self.bundles[contender], "--name", self.name) as daemon:
            for request, answer in zip(requests, infer_all(daemon.address, self.name, requests), strict=True):
                assert_same(answer, reference(request))
            before = daemon.cpu_seconds()
            time.sleep(IDLE_SECONDS)
            return daemon.peak_memory_bytes(), (daemon.cpu_seconds() - before) / IDLE_SECONDS

    def report(self) -> None:
        served_memory, idle_share = self.serve(PIPELINE)
        self.serve(FREE)
        best_peer = self.fastest([TWO_THREADS, REPLICAS, VINO_THREADS, VINO_STREAMS])
        self.print_table({"x one thread": ONE_THREAD, "x the best peer": best_peer})
        evenness = [2 * result["slowest_caller"] / result["throughput"] for result in self.results[REPLICAS]]
        print(f"  The slower core, which paces a pipeline, ran at {spread(evenness)} of the mean.")
        self.judge(FREE, best_peer, BEST_PEER_TARGET)
        if max(self.median_ratio(each, ONE_THREAD) for each in (PIPELINE, REPLICAS)) >= SPEED_UP_TARGET:
            self.judge(PIPELINE, ONE_THREAD, SPEED_UP_TARGET)
        else:  # the cores do not give that much to anyone
            self.judge(PIPELINE, REPLICAS, SHARE_TARGET)
        memory = max(served_memory, self.memory(PIPELINE)) / self.memory(ONE_THREAD)
        verdict(
            memory <= MEMORY_TARGET,
            f"memory: {memory:.2f}x one plain process, target {MEMORY_TARGET}; "
            f"the daemon peaked at {served_memory / MIB:.0f} MiB",
        )
        verdict(
            idle_share < IDLE_TARGET, f"idle daemon: {idle_share:.3%} of a core, target {IDLE_TARGET:.0%}"
        )
