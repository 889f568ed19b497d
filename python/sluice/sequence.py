"""Requests that share a state."""

import contextlib
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from sluice.arrays import Arrays, ArraysLike, to_native
from sluice.calls import wait_for
from sluice.errors import InvalidArgument

Start = Callable[[dict[str, Any], float | None, tuple[str, bool, bool]], Future[Arrays]]


class Sequence:
    """From `Pipeline.sequence`. Its requests run in the order in which they are submitted."""

    def __init__(self, start: Start) -> None:
        self._start, self._id = start, uuid.uuid4().hex
        self._has_started = False
        self._lock = threading.Lock()

    def __enter__(self) -> "Sequence":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, inputs: ArraysLike, *, timeout: float | None = None) -> Future[Arrays]:
        with self._lock:
            answer = self._start(to_native(inputs), timeout, (self._id, not self._has_started, False))
            self._has_started = True
        return answer

    def run(self, inputs: ArraysLike, *, timeout: float | None = None) -> Arrays:
        return wait_for(self.submit(inputs, timeout=timeout))

    def close(self) -> None:
        """Frees its state, once the requests that it has are answered."""
        with self._lock, contextlib.suppress(InvalidArgument):  # the pipeline may be closed
            self._has_started = True
            self._start({}, None, (self._id, False, True))
