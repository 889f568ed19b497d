"""Compares a GPU's answers with those of ONNX Runtime on the CPU."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import onnxruntime

from sluice_kit.case import Context
from sluice_kit.client import Array, Tensors

# Relative to an output's largest magnitude. TF32 and FP16 both keep 10 bits of a fraction.
TOLERANCES = {"fp32": 5e-4, "tf32": 2e-2, "fp16": 3e-2}


def on_cpu(model: Path, requests: Sequence[Tensors]) -> list[Tensors]:
    session = onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, request), strict=True)) for request in requests]


def relative_difference(found: Array, wanted: Array) -> float:
    return float(np.abs(found.astype(np.float32) - wanted).max() / np.abs(wanted).max())


def difference(answer: Tensors, expected: Tensors) -> float:
    """It is NaN if any value is."""
    shapes = [{name: tensor.shape for name, tensor in side.items()} for side in (answer, expected)]
    assert shapes[0] == shapes[1], f"the outputs are {shapes[0]}, not {shapes[1]}"
    return float(np.max([relative_difference(answer[name], wanted) for name, wanted in expected.items()]))


def assert_distinct(expected: Sequence[Tensors]) -> None:
    """Or an answer that went to the wrong client could pass."""
    closest = min(difference(one, other) for one, other in combinations(expected, 2))
    assert closest > 4 * TOLERANCES["fp32"], f"two requests' answers differ by only {closest:.1e}"


def compare(
    context: Context,
    answers: Sequence[Tensors],
    expected: Sequence[Tensors],
    precision: str = "fp32",
    *,
    from_gpu: bool = True,
) -> str:
    """Raises, or says how close they are. Of the null GPU's answers, only names and shapes count."""
    largest = np.max([difference(*pair) for pair in zip(answers, expected, strict=True)])
    if from_gpu and context.options.rehearse:
        return "values not compared"
    tolerance = TOLERANCES[precision]
    assert largest <= tolerance, f"an answer differs from the CPU's by {largest:.1e}, over {tolerance:.0e}"
    return f"within {largest:.1e} of the CPU"
