"""Models of a few nodes, and values for them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from sluice_kit.case import Context
from sluice_kit.client import Array


def saved(context: Context, graph: str, **weights: Array) -> Path:
    """`graph` is in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(model, context.folder / "model.onnx")
    return context.folder / "model.onnx"


def floats(seed: int, *shape: int) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
