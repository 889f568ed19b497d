"""What the tests of remote stages share."""

import contextlib
import itertools
import threading
from collections import Counter

import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from service_support import client_of, eventually, infer
from sluice_tools.client import assert_same
from sluice_tools.program import Daemon
from sluice_tools.relay import Relay
from sluice_tools.remote import move_stages
from support import SANITIZED, call, manifest

# A sanitizer can stall a busy host for longer than the default.
REMOTE_TIMEOUT = f"--remote-timeout={15 if SANITIZED else 3}s"


def is_ready(daemon):
    return call(daemon, "/v2/health/ready")[0] == 200


class Clients:
    """They keep asking the daemon, and count how each request ends. A wrong answer or a hang is a failure."""

    def __init__(self, daemon, model, cases, count=8, deadline_seconds=None):
        self.outcomes, self.stopping, self.lock = Counter(), threading.Event(), threading.Lock()
        options = {"client_timeout": 120, "timeout": deadline_seconds and int(deadline_seconds * 1e6)}
        self.threads = [
            threading.Thread(target=self.ask, args=(daemon, model, cases[i:] + cases[:i], options))
            for i in range(count)
        ]

    def ask(self, daemon, model, cases, options):
        with client_of(daemon, tritonclient.grpc) as client:
            for request, expected in itertools.cycle(cases):
                try:
                    result = infer(client, model, request, **options)
                    assert_same({name: result.as_numpy(name) for name in expected}, expected)
                    outcome = "ok"
                except InferenceServerException as error:
                    # gRPC's words for the client's own deadline, unless a stage passes on those of its host.
                    hung = "Deadline Exceeded" in error.message() and not error.message().startswith("stage ")
                    outcome = "hang" if hung else error.status().removeprefix("StatusCode.")
                except Exception as error:
                    outcome = f"wrong: {error!r}"
                with self.lock:
                    self.outcomes[outcome] += 1
                if self.stopping.wait(0 if outcome == "ok" else 0.01):
                    return

    def wait_for(self, *outcomes, count=16):
        """Until so many more have ended in one of these ways."""

        def total():
            with self.lock:
                return sum(self.outcomes[outcome] for outcome in outcomes)

        goal = total() + count
        eventually(lambda: total() >= goal)

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()


class Hosts(contextlib.ExitStack):
    """Every stage of a bundle in a daemon. The front and the hosts reach each through separate relays."""

    def __init__(self, bundle, replicas=None, flags=(), scheme="grpc", log=None):
        super().__init__()
        self.bundle, self.flags, self.log = bundle, [*flags, REMOTE_TIMEOUT], log
        names = [
            (stage, i) for stage in manifest(bundle)["stages"] for i in range((replicas or {}).get(stage, 1))
        ]
        self.from_front = {name: self.enter_context(Relay()) for name in names}
        self.from_hosts = {name: self.enter_context(Relay()) for name in names}
        self.front_file, self.hosts_file = (
            move_stages(
                bundle,
                {
                    stage: [f"{scheme}://{relays[name].address}" for name in names if name[0] == stage]
                    for stage, _ in names
                },
                file,
            )
            for relays, file in ((self.from_front, "m.yaml"), (self.from_hosts, "hosts.yaml"))
        )
        self.daemons = {}

    def start(self, stage, replica=0):
        daemon = Daemon(
            self.hosts_file, "--stage", stage, "--device=cpu", "--stages=1", *self.flags, log=self.log
        )
        self.daemons[stage, replica] = self.enter_context(daemon)
        self.from_front[stage, replica].target = self.from_hosts[stage, replica].target = daemon.grpc_address
        return daemon

    def start_all(self, *front_flags):
        """Returns the front, whose model is `m`."""
        for name in self.from_front:
            self.start(*name)
        return self.enter_context(Daemon(self.front_file, REMOTE_TIMEOUT, *front_flags))

    def traffic_of(self, work):
        """The bytes on the front's links, and between the hosts."""

        def count():
            return [
                sum(relay.traffic for relay in relays.values())
                for relays in (self.from_front, self.from_hosts)
            ]

        before = count()
        work()
        return [after - earlier for after, earlier in zip(count(), before, strict=True)]
