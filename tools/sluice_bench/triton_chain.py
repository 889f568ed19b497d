"""A model of Triton's Python backend that runs steps of an example, and those steps in plain Python.

As a program: `triton_chain.py STEPS.json REQUESTS.pickle --seconds=N` prints the CPU time of a request.
"""

import importlib.util
import itertools
import json
import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import numpy as np

Arrays = dict[str, Any]


def open_step(step: dict[str, Any]) -> Callable[..., Arrays]:
    if "python" in step:
        file, name = step["python"].split(":")
        spec = importlib.util.spec_from_file_location("stages", file)
        assert spec
        assert spec.loader
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        stage: Callable[..., Arrays] = getattr(module, name)(**step.get("options", {}))
        return stage

    import onnxruntime  # only in the processes that need it

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = step["threads"]
    session = onnxruntime.InferenceSession(step["model"], options)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


class Steps:
    """Stages of a pipeline file, in order. Tensors are named STAGE.TENSOR, as they are there."""

    def __init__(self, file: Path) -> None:
        self.steps = [(name, step, open_step(step)) for name, step in json.loads(file.read_text()).items()]

    def __call__(self, tensors: Arrays) -> Arrays:
        for name, step, run in self.steps:
            outputs = run(**{key: tensors[source] for key, source in step["inputs"].items()})
            tensors = tensors | {
                f"{name}.{key}": np.ascontiguousarray(value) for key, value in outputs.items()
            }
        return tensors


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.utils = importlib.import_module("triton_python_backend_utils")
        self.steps = Steps(Path(arguments["model_repository"], "steps.json"))
        self.names = json.loads(Path(arguments["model_repository"], "names.json").read_text())

    def execute(self, requests: list[Any]) -> list[Any]:
        """Joins the one-row requests that the dynamic batcher gives it, padded with zeros to the longest."""
        given = {
            source: [self.utils.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name, source in self.names["inputs"].items()
        }
        length = max(row.shape[1] for rows in given.values() for row in rows)
        batch = {source: stack(rows, length) for source, rows in given.items()}
        tensors = self.steps(batch)
        outputs = self.names["outputs"].items()
        return [
            self.utils.InferenceResponse(
                [self.utils.Tensor(name, tensors[source][row : row + 1]) for name, source in outputs]
            )
            for row in range(len(requests))
        ]


def stack(rows: list[Any], length: int) -> Any:
    if rows[0].dtype == object:
        return np.concatenate(rows).reshape(-1)
    if len(rows) == 1 and rows[0].shape[1] == length:
        return rows[0]
    batch = np.zeros((len(rows), length, *rows[0].shape[2:]), rows[0].dtype)
    for place, row in zip(batch, rows, strict=True):
        place[: row.shape[1]] = row[0]
    return batch


def main() -> None:
    steps, requests = Steps(Path(sys.argv[1])), pickle.loads(Path(sys.argv[2]).read_bytes())
    steps(requests[0])
    seconds, rows, start = float(sys.argv[3].removeprefix("--seconds=")), 0, time.process_time()
    for request in itertools.cycle(requests):
        steps(request)
        rows += len(next(iter(request.values())))
        if time.process_time() - start > seconds:
            break
    print(json.dumps({"cpu_seconds": (time.process_time() - start) / rows}))


if __name__ == "__main__":
    main()
