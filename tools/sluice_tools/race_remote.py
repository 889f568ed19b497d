"""ResNet-50 in two stages: in one process, and with the second in a daemon on loopback."""

import numpy as np

from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.race import FOLDER, Race, device_flags, profile_command, spread, verdict
from sluice_tools.race_onnx import WORKLOADS
from sluice_tools.remote import move_stages

ONE_PROCESS, TWO_PROCESSES = CONTENDERS = ("one process", "two processes")
TARGET = 0.9


class RemoteRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.workload = WORKLOADS["resnet50"]
        self.model = self.workload.locate()
        self.bundle = FOLDER / name
        self.split = self.bundle / "split.yaml"
        self.split.unlink(missing_ok=True)
        flags = [*device_flags(cpus), *self.workload.shape_flags()]
        sluice_json("partition", self.model, "--stages", 2, *flags, "-o", self.bundle)

    def far_stage(self) -> Daemon:
        daemon = Daemon(self.bundle, "--stage=stage1", f"--device=cpu:{self.cpus[1]}")
        move_stages(self.bundle, {"stage1": f"grpc://{daemon.grpc_address}"}, self.split.name)
        return daemon

    def command(self, contender: str, round_number: int) -> list[object]:
        return profile_command(
            self.bundle if contender == ONE_PROCESS else self.split, *self.workload.shape_flags()
        )

    def run_round(self, number: int, seconds: float) -> None:
        with self.far_stage():
            super().run_round(number, seconds)

    def report(self) -> None:
        random = np.random.default_rng(0)
        requests, reference = [self.workload.request(random) for _ in range(8)], Reference(self.model)
        with self.far_stage(), Daemon(self.split) as daemon:
            for request, answer in zip(requests, infer_all(daemon.address, "split", requests), strict=True):
                assert_same(answer, reference(request))
        self.print_table({"x one process": ONE_PROCESS})
        links = [result["stages"][1]["transfer_ms"]["median"] for result in self.results[TWO_PROCESSES]]
        print(f"  The link took {spread(links)} ms of each request. The memory is the entrance's alone.")
        share = self.median_ratio(TWO_PROCESSES, ONE_PROCESS)
        verdict(share >= TARGET, f"speed: {share:.3f}x one process, target {TARGET}")
