"""The benchmark's contenders: the daemon, and the programs that it is compared with.

A peer loads its model, and then takes one order from each line of its input: a JSON object with `seconds`,
`transfers`, `inputs` and `outputs`. Each tensor has a `shape`, an `onnx_type` and a `file` of its bytes. The
peer repeats that request for so long, writes the outputs, and prints a line of JSON with its `throughput`.
"""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from onnx import helper

from sluice_kit.client import Tensors
from sluice_kit.load import Load

CLIENTS = 8  # enough to fill the daemon's stages while others' tensors are being read and written


class Contender(Protocol):
    def prepare(self, request: Tensors, answer: Tensors) -> None:
        """Sets the request. `answer` gives the outputs' types and shapes."""

    def measure(self, seconds: float) -> float:
        """Requests a second."""

    def answer(self) -> Tensors: ...


class Served:
    def __init__(self, address: str) -> None:
        self.address = address
        self.busiest_generator = 0.0

    def prepare(self, request: Tensors, answer: Tensors) -> None:
        self.load = Load(self.address, request, answer, CLIENTS)

    def measure(self, seconds: float) -> float:
        rate, busy = self.load.measure(seconds)
        self.busiest_generator = max(self.busiest_generator, busy)
        return rate

    def answer(self) -> Tensors:
        return self.load.answers()[0]


class Peer:
    """The runner ends its process, with the case."""

    def __init__(self, command: Sequence[object], folder: Path, *, transfers: bool = True) -> None:
        words = list(map(str, command))
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.folder = folder / f"peer-{self.process.pid}"
        self.folder.mkdir()
        self.order: dict[str, Any] = {"transfers": transfers}

    def prepare(self, request: Tensors, answer: Tensors) -> None:
        self.blank = {name: np.zeros_like(tensor) for name, tensor in answer.items()}
        self.order |= {"inputs": self._save(request), "outputs": self._save(self.blank)}

    def measure(self, seconds: float) -> float:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self.process.stdin.write(json.dumps(self.order | {"seconds": seconds}).encode() + b"\n")
        if not (reply := self.process.stdout.readline()):
            raise RuntimeError(f"it ended with {self.process.wait()}")
        return float(json.loads(reply)["throughput"])

    def answer(self) -> Tensors:
        return {
            name: np.fromfile(self.folder / name, x.dtype).reshape(x.shape) for name, x in self.blank.items()
        }

    def _save(self, tensors: Tensors) -> dict[str, Any]:
        for name, tensor in tensors.items():
            tensor.tofile(self.folder / name)
        return {
            name: {
                "shape": x.shape,
                "onnx_type": helper.np_dtype_to_tensor_dtype(x.dtype),
                "file": str(self.folder / name),
            }
            for name, x in tensors.items()
        }
