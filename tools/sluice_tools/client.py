"""Inference through the stock Triton client, and through plain ONNX Runtime to check it against."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

Array = npt.NDArray[Any]
Tensors = dict[str, Array]


def triton_inputs(tensors: Tensors, *, binary: bool = True, protocol: Any = triton) -> list[Any]:
    inputs = []
    for name, array in tensors.items():
        inputs.append(protocol.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **({} if binary else {"binary_data": False}))
    return inputs


def infer_all(address: str, model: str, requests: Sequence[Tensors], connections: int = 4) -> list[Tensors]:
    """The answers, in order, with one request in flight on each connection."""
    answers: list[Tensors] = [{} for _ in requests]

    def send_share(first: int) -> None:
        with triton.InferenceServerClient(address, network_timeout=300) as client:
            for i in range(first, len(requests), connections):
                result = client.infer(model, triton_inputs(requests[i]))
                answers[i] = {o["name"]: result.as_numpy(o["name"]) for o in result.get_response()["outputs"]}

    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(send_share, range(connections)))
    return answers


class Reference:
    """A model in plain ONNX Runtime, on one thread."""

    def __init__(self, model: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(str(model), options)

    def __call__(self, request: Tensors) -> Tensors:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, request), strict=True))


def assert_same(actual: Tensors, expected: Tensors, tolerance: float = 1e-4) -> float:
    """Returns the largest difference, relative to each output's largest magnitude."""
    assert actual.keys() == expected.keys(), f"outputs {list(actual)} instead of {list(expected)}"
    largest = 0.0
    for name, wanted in expected.items():
        found = actual[name]
        if wanted.dtype.kind != "f" or not wanted.any():
            np.testing.assert_array_equal(found, wanted, err_msg=name, strict=wanted.dtype.kind != "O")
            continue
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), name
        difference = float(np.abs(found - wanted).max() / np.abs(wanted).max())
        assert difference <= tolerance, f"{name} differs by {difference:.2g}"
        largest = max(largest, difference)
    return largest
