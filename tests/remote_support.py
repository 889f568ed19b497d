"""What the tests of remote stages share."""

import itertools
import threading
from collections import Counter

import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from service_support import client_of, eventually, infer
from sluice_tools.client import assert_same
from support import call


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
