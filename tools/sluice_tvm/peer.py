"""Runs files in TVM's own executors, for their answers or their speed."""

import argparse
import ctypes
import json
import os
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tvm
from sluice_tvm.executors import Tensors, load_files, named, run, save_tensors

ANSWER_SECONDS = 60
WARM_UP_RUNS = 3
ONE_CORE_FOR_EACH_THREAD = -2


def pipeline_answers(config: Path, runtime: Path, requests: list[Tensors]) -> Iterator[Tensors]:
    """Every request is in flight before the first answer is read."""
    from tvm.contrib.pipeline_executor import PipelineModule

    ctypes.CDLL(str(runtime))
    pipeline = PipelineModule.load_library(str(config))
    for request in requests:
        for name, array in request.items():
            pipeline.set_input(name, tvm.nd.array(array))
        pipeline.run()
    for _ in requests:
        deadline = time.monotonic() + ANSWER_SECONDS
        while not (outputs := pipeline.get_output(synchronize=False)):
            if time.monotonic() > deadline:
                raise TimeoutError("TVM's pipeline executor does not answer")
            time.sleep(0.001)
        yield named(outputs)


def answer(arguments: argparse.Namespace) -> None:
    files = sorted(arguments.requests.glob("*.npz"))
    requests = [dict(np.load(file)) for file in files]
    if (arguments.source / "config").exists():
        answers = list(pipeline_answers(arguments.source / "config", arguments.runtime, requests))
    else:
        executor = load_files(arguments.source)
        answers = [run(executor, request) for request in requests]
    for file, outputs in zip(files, answers, strict=True):
        save_tensors(arguments.answers / file.name, outputs)


def measure(arguments: argparse.Namespace) -> None:
    """TVM at its best: pinned threads, and no copy of the inputs or outputs."""
    os.sched_setaffinity(0, arguments.cpus)
    os.environ["TVM_NUM_THREADS"] = str(len(arguments.cpus))
    configure = tvm.get_global_func("runtime.config_threadpool")
    configure(ONE_CORE_FOR_EACH_THREAD, len(arguments.cpus), list(map(str, arguments.cpus)))
    executor = load_files(arguments.source)
    executor.set_input(**np.load(arguments.input))
    run_once = executor.module["run"]
    for _ in range(WARM_UP_RUNS):
        run_once()
    runs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < arguments.seconds:
        run_once()
        runs += 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"throughput": runs / elapsed, "peak_memory_bytes": peak}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("run")
    command.set_defaults(function=answer)
    for name in ("source", "requests", "answers", "--runtime"):
        command.add_argument(name, type=Path)
    command = commands.add_parser("time")
    command.set_defaults(function=measure)
    command.add_argument("source", type=Path)
    command.add_argument("--input", type=Path, required=True)
    command.add_argument("--cpus", type=int, nargs="+", required=True)
    command.add_argument("--seconds", type=float, required=True)
    arguments = parser.parse_args()
    arguments.function(arguments)


if __name__ == "__main__":
    main()
