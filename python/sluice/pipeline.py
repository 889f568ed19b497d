"""A pipeline that runs in this process."""

import atexit
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple, TypeVar

from sluice import _native, commands
from sluice.arrays import Arrays, ArraysLike, PathLike, to_native
from sluice.calls import MOST_IN_FLIGHT, Calls, wait_for
from sluice.errors import InvalidArgument
from sluice.sequence import Sequence as SequenceOfRequests

Result = TypeVar("Result")

# In the order of the C++ library's DataType.
DATATYPES = (
    *("BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64"),
    *("FP16", "BF16", "FP32", "FP64", "BYTES", "OTHER"),
)


class TensorInfo(NamedTuple):
    datatype: str
    shape: list[int] | None  # -1 for a dynamic dimension; None for an unknown rank
    optional: bool


class StageInfo(NamedTuple):
    devices: list[str]
    params: dict[str, TensorInfo]


def tensor_infos(described: list[tuple[str, int, list[int] | None, bool]]) -> dict[str, TensorInfo]:
    return {name: TensorInfo(DATATYPES[kind], shape, optional) for name, kind, shape, optional in described}


def interruptibly(work: Callable[[], Result]) -> Result:
    """Native work cannot be broken off, so after Ctrl-C it ends unseen on its own thread. A program that
    caught the Ctrl-C waits for it at its exit, which would otherwise free what the work uses."""
    outcome: Future[Result] = Future()

    def perform() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    def wait_at_exit() -> None:
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            thread.join()

    thread = threading.Thread(target=perform, name="sluice", daemon=True)
    thread.start()
    try:
        return outcome.result()
    finally:
        if not outcome.done():
            atexit.register(wait_at_exit)


class Pipeline:
    """Opens any SOURCE, or a dict with a pipeline file's keys and paths relative to the working folder.

    The options mean what the flags of the same names do. Any threads may call it at once. Arrays of numbers
    pass without copies, so leave a request's arrays unchanged until it is answered.
    """

    def __init__(
        self,
        source: commands.Source,
        *,
        devices: str | Sequence[str] = (),
        stages: int | None = None,
        cuts: str | Sequence[str] = (),
        sample: ArraysLike | None = None,
        max_in_flight: int = 256,
        state: Mapping[str, str] | None = None,
        max_sequences: int = 1024,
        sequence_timeout: float = 60,
        engine: str | None = None,
        precision: str | None = None,
        tolerance: float | None = None,
        samples: PathLike | None = None,
    ) -> None:
        if not 1 <= max_in_flight <= MOST_IN_FLIGHT or (stages is not None and stages < 1):
            raise InvalidArgument(f"max_in_flight must be from 1 to {MOST_IN_FLIGHT}, and stages at least 1")
        path, text = ("", commands.pipeline_text(source)) if isinstance(source, Mapping) else (source, "")
        arguments = (commands.as_list(devices), stages, commands.as_list(cuts), to_native(sample or {}))
        sequences = (dict(state or {}), max(max_sequences, 0), float(min(sequence_timeout, 1e9)))
        settings = (*arguments, *sequences, engine or "", precision or "", tolerance, samples or "")
        native = interruptibly(lambda: _native.open(path, text, *settings))
        self.inputs = tensor_infos(native.inputs())
        self.outputs = tensor_infos(native.outputs())
        self._sample = sample
        self._calls = Calls(native, max_in_flight)
        weakref.finalize(self, self._calls.close, cancel=True)

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._calls.close(cancel=kind is not None)

    def close(self) -> None:
        """Waits for the requests in flight, and frees the stages."""
        self._calls.close(cancel=False)

    @property
    def stages(self) -> dict[str, StageInfo]:
        with self._calls.use() as native:
            return {
                name: StageInfo(devices, tensor_infos(params)) for name, devices, params in native.stages()
            }

    def submit(self, inputs: ArraysLike, *, timeout: float | None = None) -> Future[Arrays]:
        """Waits only while `max_in_flight` requests are unanswered. `timeout` is in seconds."""
        return self._calls.start(self, to_native(inputs), timeout, ("", False, False))

    def sequence(self) -> SequenceOfRequests:
        """For a pipeline with state, which starts as zeros. Use it in a `with` block."""
        return SequenceOfRequests(lambda *request: self._calls.start(self, *request))

    def run(self, inputs: ArraysLike, *, timeout: float | None = None) -> Arrays:
        return wait_for(self.submit(inputs, timeout=timeout))

    def map(self, requests: Iterable[ArraysLike], *, timeout: float | None = None) -> Iterator[Arrays]:
        """Streams the requests through the stages, and gives their answers in order. It reads ahead only as
        far as keeps the stages busy, so the requests must not wait for its answers."""
        replicas = sum(len(stage.devices) for stage in self.stages.values())
        ahead = min(self._calls.max_in_flight, max(16, 4 * replicas))
        answers: deque[Future[Arrays]] = deque()
        failure = None
        try:
            remaining = iter(requests)
            while True:
                try:
                    answers.append(self.submit(next(remaining), timeout=timeout))
                except StopIteration:
                    break
                except Exception as error:  # the answers before it come first
                    failure = error
                    break
                while answers and (len(answers) >= ahead or answers[0].done()):
                    yield answers[0].result()
                    answers.popleft()
            while answers:
                yield answers[0].result()
                answers.popleft()
            if failure:
                raise failure
        finally:
            for answer in answers:
                answer.cancel()

    def _perform(self, work: Callable[[_native.Pipeline], None]) -> None:
        def perform() -> None:
            with self._calls.use() as native:
                work(native)

        interruptibly(perform)

    def set_params(self, stage: str, params: ArraysLike) -> None:
        """Replaces some of a stage's weights. A request runs wholly on the old ones or wholly on the new."""
        self._perform(lambda native: native.set_params(stage, to_native(params)))

    def load_params(self, stage: str, file: PathLike) -> None:
        """Replaces all of a stage's weights, from whatever `read_tensors` reads."""
        self._perform(lambda native: native.load_params(stage, file))

    def export(self, folder: PathLike, format: Literal["bundle", "tvm"] = "bundle") -> None:
        """Writes the pipeline with the weights that it has now. The folder appears whole or not at all."""
        if format not in ("bundle", "tvm"):
            raise InvalidArgument(f"the format must be 'bundle' or 'tvm', not {format!r}")
        self._perform(lambda native: native.export(folder, format == "tvm"))

    def profile(self, sample: ArraysLike | None = None, **options: object) -> dict[str, Any]:
        """As `sluice.profile`, on a copy with the same stages, devices and weights."""
        with tempfile.TemporaryDirectory() as folder:
            self.export(f"{folder}/pipeline")
            return commands.profile(f"{folder}/pipeline", sample=sample or self._sample, **options)
