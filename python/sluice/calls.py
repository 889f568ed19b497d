"""Requests in flight, as futures."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from sluice import _native
from sluice.arrays import Arrays, from_native
from sluice.errors import DeadlineExceeded, InvalidArgument

TOKEN_BYTES = 8
MOST_IN_FLIGHT = 4096  # so that their tokens fit a pipe, and no stage waits to write one
LAST_TOKEN = 0


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.monotonic()


def wait_for(answer: Future[Arrays]) -> Arrays:
    """If the wait is interrupted, the request is cancelled."""
    try:
        return answer.result()
    finally:
        answer.cancel()


class Answer(Future[Arrays]):
    """It can be cancelled until it is done, which also stops its run."""

    call: _native.Call | None = None
    pipeline: object = None  # which would cancel its requests if it were collected
    settler: threading.Thread | None = None

    def result(self, timeout: float | None = None) -> Arrays:
        if threading.current_thread() is self.settler and not self.done():
            raise InvalidArgument("a callback must not wait for its own pipeline; use `submit` there")
        return super().result(timeout)

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        if call := self.call:
            call.cancel()
        return True


class Calls:
    """The requests of one native pipeline. A thread of its own settles their futures, so that no stage's
    thread needs the GIL or runs a caller's callback. Every wait is Python's own, so Ctrl-C ends it."""

    def __init__(self, pipeline: _native.Pipeline, max_in_flight: int) -> None:
        self.pipeline, self.max_in_flight = pipeline, max_in_flight
        self.process = os.getpid()
        self.changed = threading.Condition()
        self.answers: dict[int, Answer] = {}
        self.users = 0
        self.closed = False
        self.tokens = itertools.count(LAST_TOKEN + 1)
        self.reader, self.writer = os.pipe()
        self.thread = threading.Thread(target=self.settle_all, name="sluice", daemon=True)
        self.thread.start()

    @contextlib.contextmanager
    def use(self) -> Iterator[_native.Pipeline]:
        """Keeps it from closing."""
        if os.getpid() != self.process:
            raise InvalidArgument("a pipeline does not survive a fork; open it in the process that uses it")
        with self.changed:
            if self.closed:
                raise InvalidArgument("the pipeline is closed")
            self.users += 1
        try:
            yield self.pipeline
        finally:
            with self.changed:
                self.users -= 1
                self.changed.notify_all()

    def await_room(self, deadline: float | None) -> None:
        def is_over() -> bool:
            return self.closed or len(self.answers) < self.max_in_flight

        if not self.changed.wait_for(is_over, seconds_until(deadline)):
            raise DeadlineExceeded("the timeout passed while `max_in_flight` requests were unanswered")
        if self.closed:
            raise InvalidArgument("the pipeline is closed")

    def start(
        self, owner: object, arrays: dict[str, Any], timeout: float | None, sequence: tuple[str, bool, bool]
    ) -> Answer:
        """The lock is held throughout, so that the other thread meets no request that is half started."""
        deadline = None if timeout is None else time.monotonic() + min(float(timeout), 1e9)
        with self.use() as pipeline, self.changed:
            if threading.current_thread() is not self.thread:  # a callback would wait for itself
                self.await_room(deadline)
            answer, token = Answer(), next(self.tokens)
            answer.pipeline, answer.settler = owner, self.thread
            timeout = seconds_until(deadline)
            answer.call = _native.Call(pipeline, arrays, timeout, self.writer, token, sequence)
            self.answers[token] = answer
        return answer

    def settle(self, token: int) -> None:
        with self.changed:
            answer = self.answers.pop(token, None)  # Ctrl-C may have come before it was listed
            self.changed.notify_all()
        if answer is None or answer.call is None:
            return
        call, answer.call = answer.call, None
        if answer.set_running_or_notify_cancel():
            with contextlib.suppress(BaseException):  # a callback's sys.exit must not end this thread
                try:
                    outputs = from_native(call.outputs())
                except Exception as error:
                    answer.set_exception(error)
                else:
                    answer.set_result(outputs)
        answer.pipeline = None

    def settle_all(self) -> None:
        while True:
            for token in memoryview(os.read(self.reader, MOST_IN_FLIGHT * TOKEN_BYTES)).cast("Q"):
                if token == LAST_TOKEN:
                    os.close(self.reader)
                    os.close(self.writer)
                    return
                self.settle(token)
            _native.release_dropped_arrays()

    def close(self, *, cancel: bool) -> None:
        if os.getpid() != self.process:
            return
        on_own_thread = threading.current_thread() is self.thread
        with self.changed:
            if self.closed:
                return
            self.closed = True
            self.changed.notify_all()
        try:
            with self.changed:
                self.changed.wait_for(lambda: cancel or on_own_thread or not (self.answers or self.users))
        finally:
            self.end(cancel=cancel or not on_own_thread)
        if not on_own_thread:
            self.thread.join()

    def end(self, *, cancel: bool) -> None:
        while True:
            with self.changed:
                unanswered = list(self.answers.values()) if cancel else []
                users = self.users
            for answer in unanswered:
                answer.cancel()
            if not users:
                break
            with self.changed:
                self.changed.wait(0.05)
        self.pipeline.close()
        os.write(self.writer, LAST_TOKEN.to_bytes(TOKEN_BYTES, "little"))
        _native.release_dropped_arrays()
