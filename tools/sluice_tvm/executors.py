"""TVM's graph executor. This leaves the compiler unimported, which is slow to load."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from tvm.contrib import graph_executor

import tvm

Array = npt.NDArray[Any]
Tensors = dict[str, Array]


def load_files(folder: Path) -> Any:
    library = tvm.runtime.load_module(str(folder / "lib.so"))
    executor = graph_executor.create((folder / "graph.json").read_text(), library, tvm.cpu())
    executor.load_params(next(folder.glob("*params")).read_bytes())
    return executor


def save_tensors(file: Path, tensors: dict[str, Any]) -> None:
    np.savez(file, **tensors)


def named(outputs: Any) -> Tensors:
    return {f"output_{i}": output.numpy() for i, output in enumerate(outputs)}


def run(executor: Any, request: Tensors) -> Tensors:
    executor.run(**request)
    return named(map(executor.get_output, range(executor.get_num_outputs())))
