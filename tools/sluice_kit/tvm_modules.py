"""Gives the kit's compiled ResNet-18 the weights of the ONNX one, which is then its reference."""

import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from sluice_kit import networks
from sluice_kit.case import Context
from sluice_kit.client import Array, Tensors
from sluice_kit.host import KIT
from sluice_tools.program import sluice_json

EPSILON = 1e-5  # ONNX's default for BatchNormalization


def folded(filters: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> list[Array]:
    gain = scale / np.sqrt(variance + EPSILON)
    return [filters * gain[:, None, None, None], bias - mean * gain]


def weights_of(model: Path) -> Tensors:
    """Named as in `sluice_tvm.kit_models`."""
    *convolutions, matrix, bias = map(numpy_helper.to_array, onnx.load(model).graph.initializer)
    layers = [folded(*convolutions[i : i + 5]) for i in range(0, len(convolutions), 5)]
    return {
        f"layer{number}_{role}": tensor
        for number, layer in enumerate([*layers, [matrix, bias]])
        for role, tensor in zip(("weight", "bias"), layer, strict=True)
    }


def module_of(context: Context, name: str) -> Path:
    folder = Path(shutil.copytree(KIT / "tvm" / name, context.folder / name))
    arrays = context.folder / "weights.npz"
    np.savez(arrays, allow_pickle=False, **weights_of(networks.model_of(context, "resnet18")))
    sluice_json("params", arrays, "-o", folder / "weights.params")
    return folder


def as_tvm_answers(answers: list[Tensors]) -> list[Tensors]:
    return [{"output_0": answer["logits"]} for answer in answers]
