"""MiniLM over three hosts, while they are killed, paused and cut off."""

import contextlib
import signal

import numpy as np
import pytest

from remote_support import Clients, is_ready
from service_support import eventually, status_of
from sluice_tools import hub
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.remote import move_stages
from support import sentences


@pytest.fixture(scope="module")
def cases():
    requests = [
        sentences(*shape, seed)
        for seed, shape in enumerate([(1, 16), (1, 16), (1, 1), (3, 7), (2, 33), (1, 128)])
    ]
    return list(zip(requests, map(Reference(hub.minilm()), requests), strict=True))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "minilm"
    hosts = [f"--device=grpc://10.77.0.{number}:8001" for number in (2, 3, 4)]
    sluice_json(
        "partition", hub.minilm(), "--stages=3", *hosts, "--offline", "--bandwidth=10Gbit/s", "-o", folder
    )
    return folder


class FarStage:
    def __init__(self, stack, host, bundle, stage):
        self.stack, self.host, self.arguments = stack, host, [bundle, "--stage", stage, "--device=cpu"]
        self.start()

    def start(self):
        daemon = Daemon(*self.arguments, grpc=f"{self.host.address}:8001", launcher=self.host.launcher)
        self.daemon = self.stack.enter_context(daemon)

    def faults(self):
        """Each with what mends it."""
        return [
            (lambda: self.daemon.kill(), self.start),
            (
                lambda: self.daemon.process.send_signal(signal.SIGSTOP),
                lambda: self.daemon.process.send_signal(signal.SIGCONT),
            ),
            (self.host.cut_off, self.host.plug_in),
        ]


@pytest.fixture
def start_stage(new_host, bundle):
    with contextlib.ExitStack() as stack:
        yield lambda stage: FarStage(stack, new_host(), bundle, stage)


def test_faults_give_errors_and_service_resumes(bundle, cases, start_stage):
    stages = [start_stage(f"stage{number}") for number in range(3)]
    with Daemon(bundle) as daemon:
        answers = infer_all(daemon.address, "minilm", [request for request, _ in cases])
        print(
            f"largest relative difference: {max(map(assert_same, answers, [answer for _, answer in cases])):.2g}"
        )
        assert not np.allclose(answers[0]["last_hidden_state"], answers[1]["last_hidden_state"], atol=0.1)
        with Clients(daemon, "minilm", cases, deadline_seconds=2) as clients:
            for number, stage in enumerate(stages):
                fault, mend = stage.faults()[number]
                clients.wait_for("ok")
                fault()
                clients.wait_for("UNAVAILABLE")
                assert not is_ready(daemon)
                mend()
                clients.wait_for("ok")
                assert is_ready(daemon)
    assert set(clients.outcomes) <= {"ok", "UNAVAILABLE", "DEADLINE_EXCEEDED"}


def test_a_deadline_ends_a_request_before_its_host_counts_as_lost(bundle, cases, start_stage):
    stages = [start_stage(f"stage{number}") for number in range(3)]
    with (
        Daemon(bundle, "--remote-timeout=1h") as daemon,
        Clients(daemon, "minilm", cases, deadline_seconds=1) as clients,
    ):
        clients.wait_for("ok")
        stages[1].host.cut_off()
        clients.wait_for("DEADLINE_EXCEEDED")
        stages[1].host.plug_in()
        clients.wait_for("ok")
    assert set(clients.outcomes) == {"ok", "DEADLINE_EXCEEDED"}


def test_with_a_replica_left_no_request_fails(bundle, cases, start_stage):
    _, doomed, _, spare = (start_stage(f"stage{number}") for number in (0, 1, 2, 1))
    replicas = [f"grpc://{stage.host.address}:8001" for stage in (doomed, spare)]
    with (
        Daemon(move_stages(bundle, {"stage1": replicas}, "twice.yaml")) as daemon,
        Clients(daemon, "twice", cases) as clients,
    ):
        for fault, mend in doomed.faults():
            for change, lost in ((fault, replicas[:1]), (mend, [])):
                clients.wait_for("ok")
                change()
                eventually(lambda lost=lost: status_of(daemon, "twice")["stages"][1]["lost_devices"] == lost)
                assert is_ready(daemon)
    assert set(clients.outcomes) == {"ok"}
