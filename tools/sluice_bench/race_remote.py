"""ResNet-50 in two stages: in one process, and with the second in a daemon on loopback, near or far."""

import numpy as np

from sluice_bench.models import COMPARED, bundle_of
from sluice_bench.race import Race, Result, profile_command, run_timed, spread
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon
from sluice_tools.relay import Relay
from sluice_tools.remote import move_stages

ONE_PROCESS, TWO_PROCESSES, DELAYED = CONTENDERS = (
    "one process",
    "two processes",
    "two processes, 5 ms apart",
)
DELAY = 0.005  # each way
TARGET = 0.97
DELAYED_TARGET = 0.95


class RemoteRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.model = COMPARED["resnet50"]
        self.bundle = bundle_of("resnet50", "--stages=2")
        self.sources = dict(
            zip(
                CONTENDERS,
                (self.bundle / f"{name}.yaml" for name in ("pipeline", "split", "far")),
                strict=True,
            )
        )

    def set_up(self) -> None:
        far = self.running.enter_context(
            Daemon(self.bundle, "--stage=stage1", f"--device=cpu:{self.cpus[1]}")
        )
        relay = self.running.enter_context(Relay(far.grpc_address, DELAY))
        for contender, address in ((TWO_PROCESSES, far.grpc_address), (DELAYED, relay.address)):
            moved = move_stages(self.bundle, {"stage1": f"grpc://{address}"}, self.sources[contender].name)
            self.running.callback(moved.unlink)

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        return run_timed(profile_command(self.sources[contender], *self.model.shape_flags()), seconds)

    def report(self) -> None:
        random = np.random.default_rng(0)
        requests, reference = [self.model.request(random) for _ in range(8)], Reference(self.model.locate())
        with Daemon(self.sources[TWO_PROCESSES]) as daemon:
            for request, answer in zip(requests, infer_all(daemon.address, "split", requests), strict=True):
                assert_same(answer, reference(request))
        self.print_table({"x one process": ONE_PROCESS})
        links = [result["stages"][1]["transfer_ms"]["median"] for result in self.results[TWO_PROCESSES]]
        print(f"  The link took {spread(links)} ms of each request. The memory is the front's alone.")
        self.judge(TWO_PROCESSES, ONE_PROCESS, TARGET)
        self.judge(DELAYED, TWO_PROCESSES, DELAYED_TARGET)
