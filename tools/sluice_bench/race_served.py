"""Sluice's daemon beside Triton, under the same client on the same cores."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tritonclient.http

from sluice_bench.loads import Call, Encoding, GrpcLoad, HttpLoad, check_at_once, example_call
from sluice_bench.models import COMPARED, bundle_of
from sluice_bench.race import FOLDER, PEERS, Race, Result, profile_command, run_timed, spread, verdict
from sluice_bench.triton_models import Settings, write_repository
from sluice_tools.client import Reference
from sluice_tools.program import Daemon, Server
from sluice_tools.three_stage import EXAMPLE
from sluice_tools.triton_server import Triton

SERVED, NO_NETWORK = "Sluice", "Sluice, no network"
SHARE_OF_NO_NETWORK_TARGET = 0.95
FOR_THE_EXAMPLE = [Settings(1, 1, 1), Settings(1, 1, 2), Settings(2, 1, 2)]
FOR_A_MODEL = [Settings(2, 1), Settings(1, 2)]


@dataclass
class Event:
    model: str
    encoding: Encoding
    in_flight: int
    rate_target: float | None = None  # all are multiples of Triton's figure
    latency_target: float | None = None
    memory_target: float | None = None

    def source(self) -> Path:
        return bundle_of(self.model) if self.model in COMPARED else EXAMPLE

    def calls(self) -> list[Call]:
        if self.model not in COMPARED:
            return [example_call(seed) for seed in range(1000)]
        model = COMPARED[self.model]
        reference = Reference(model.locate())
        requests = [model.request(np.random.default_rng(seed)) for seed in range(16)]
        return [Call(self.model, request, reference(request)) for request in requests]

    def load(self, call: Call) -> GrpcLoad | HttpLoad:
        heavy = self.model in COMPARED
        if self.encoding == "grpc":
            return GrpcLoad(call, self.in_flight, heavy)
        return HttpLoad(call, self.in_flight, binary=self.encoding == "binary", heavy=heavy)


EVENTS = {
    "example_json": Event("example", "json", 16, 4),
    "example_json_alone": Event("example", "json", 1, latency_target=1 / 3),
    "example_grpc": Event("example", "grpc", 16, 1.5),
    "mobilenet_v2_json": Event("mobilenet_v2", "json", 4, 3),
    "minilm_json": Event("minilm", "json", 4, 1.25),
    "mobilenet_v2_binary": Event("mobilenet_v2", "binary", 4, 1),
    "mobilenet_v2_grpc": Event("mobilenet_v2", "grpc", 4, 1),
    "resnet50_binary": Event("resnet50", "binary", 4, 1, memory_target=1 / 3),
}


class ServedRace(Race):
    def __init__(self, name: str, cpus: list[int], backend: Path | None) -> None:
        assert backend is not None
        self.backend, self.event = backend, EVENTS[name]
        model = self.event.model
        heavy = model in COMPARED
        self.tritons = {str(settings): settings for settings in (FOR_A_MODEL if heavy else FOR_THE_EXAMPLE)}
        unserved = [NO_NETWORK] if heavy and self.event.encoding != "json" else []
        super().__init__(name, cpus, [*self.tritons, SERVED, *unserved])

        self.file = COMPARED[model].locate() if heavy else EXAMPLE
        self.source, self.calls = self.event.source(), self.event.calls()
        self.load = self.event.load(self.calls[0])
        self.servers: dict[str, Server] = {}

    def set_up(self) -> None:
        self.servers[SERVED] = self.running.enter_context(Daemon(self.source, "--name", self.event.model))
        for number, (contender, settings) in enumerate(self.tritons.items()):
            folder = FOLDER / f"triton-{number}"
            write_repository(folder, self.backend, self.event.model, self.file, settings)
            flags = [
                f"--http-thread-count={settings.network_threads}",
                "--backend-config=default-max-batch-size=0",
            ]
            self.servers[contender] = self.running.enter_context(Triton(PEERS, folder, *flags))

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        if contender == NO_NETWORK:
            result = run_timed(
                profile_command(self.source, *COMPARED[self.event.model].shape_flags()), seconds
            )
            return result | {
                "per_cpu_second": result["throughput"] / len(self.cpus)
            }  # it keeps them all busy
        server = self.servers[contender]
        count, cpu_seconds = self.answered_by(server), server.cpu_seconds()
        result = self.load.measure(server, seconds)
        return result | {
            "per_cpu_second": (self.answered_by(server) - count) / (server.cpu_seconds() - cpu_seconds)
        }

    def answered_by(self, server: Server) -> int:
        with tritonclient.http.InferenceServerClient(server.address) as client:
            return int(client.get_inference_statistics(self.event.model)["model_stats"][0]["execution_count"])

    def judge_cpu_time(self) -> None:
        pairs = zip(self.results[SERVED], self.results[NO_NETWORK], strict=True)
        ratios = [served["per_cpu_second"] / alone["per_cpu_second"] for served, alone in pairs]
        verdict(
            statistics.median(ratios) >= SHARE_OF_NO_NETWORK_TARGET,
            f"for each second of CPU time: {spread(ratios)} x {NO_NETWORK}, "
            f"target {SHARE_OF_NO_NETWORK_TARGET}",
        )

    def latencies(self, contender: str) -> list[float]:
        return [result["median_us"] for result in self.results[contender]]

    def judge_latency(self, target: float) -> None:
        medians = {contender: statistics.median(self.latencies(contender)) for contender in self.contenders}
        triton = min(self.tritons, key=medians.__getitem__)
        ratios = [a / b for a, b in zip(self.latencies(SERVED), self.latencies(triton), strict=True)]
        verdict(
            statistics.median(ratios) <= target,
            f"median latency: {medians[SERVED]:.0f} us, {spread(ratios)} x the {medians[triton]:.0f} us "
            f"of {triton}, target {target:.2f}",
        )

    def report(self) -> None:
        for server in self.servers.values():
            check_at_once(server, self.calls, self.event.encoding, self.event.in_flight)
        triton = self.fastest(self.tritons)
        self.print_table({"x the best Triton": triton})
        if self.event.rate_target:
            self.judge(SERVED, triton, self.event.rate_target)
        if self.event.latency_target:
            self.judge_latency(self.event.latency_target)
        if NO_NETWORK in self.contenders:
            self.judge_cpu_time()
        if target := self.event.memory_target:
            share = self.memory(SERVED) / self.memory(triton)
            verdict(share <= target, f"peak memory: {share:.2f} x {triton}, target {target:.2f}")
