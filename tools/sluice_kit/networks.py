"""The kit's networks, made from a seed on first use, and requests for them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from sluice_kit import bert
from sluice_kit.case import Context, Scale
from sluice_kit.client import Tensors
from sluice_tools import seeded

GENERATORS: dict[str, Callable[[Scale], onnx.ModelProto]] = {
    "resnet18": lambda _: seeded.GENERATORS["resnet18"](),
    "resnet50": lambda scale: seeded.resnet("resnet50", list(scale.resnet_depths), bottleneck=True),
    "bert": lambda scale: bert.bert(scale.bert_layers, scale.bert_vocabulary),
}


def saved_once(file: Path, make: Callable[[], onnx.ModelProto]) -> Path:
    if not file.exists():
        partial = file.with_suffix(".partial")
        partial.write_bytes(make().SerializeToString())
        partial.rename(file)
    return file


def halved(model: onnx.ModelProto) -> onnx.ModelProto:
    """With FP16 in place of FP32, in its inputs and outputs too."""
    for weight in model.graph.initializer:
        if weight.data_type == TensorProto.FLOAT:
            halves = numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(numpy_helper.from_array(halves, weight.name))
    for value in [*model.graph.input, *model.graph.output]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    return model


def rounded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its output, which its last node writes, rounded to whole numbers."""
    output = model.graph.output[0].name
    model.graph.node[-1].output[0] = "unrounded"
    model.graph.node.append(onnx.helper.make_node("Round", ["unrounded"], [output]))
    return model


def halved_tensors(tensors: Tensors) -> Tensors:
    return {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in tensors.items()}


def model_of(context: Context, network: str) -> Path:
    return saved_once(context.shared_folder / f"{network}.onnx", lambda: GENERATORS[network](context.scale))


def fp16_model_of(context: Context, network: str) -> Path:
    file = context.shared_folder / f"{network}-fp16.onnx"
    return saved_once(file, lambda: halved(onnx.load(model_of(context, network))))


def model_to_cut(context: Context, network: str) -> Path:
    """Sluice refuses a cut whose answer on the GPU is far from the CPU's, unless a step such as Round could
    explain that. The null GPU's answers are always far, so a rehearsal's network ends with one."""
    if not context.options.rehearse:
        return model_of(context, network)
    file = context.shared_folder / f"{network}-rounded.onnx"
    return saved_once(file, lambda: rounded(onnx.load(model_of(context, network))))


def request_for(context: Context, network: str, seed: int, rows: int = 1) -> Tensors:
    random = np.random.default_rng(seed)
    if network == "bert":
        lengths = random.integers(bert.TOKENS // 2, bert.TOKENS, (rows, 1), endpoint=True)
        return {
            "input_ids": random.integers(0, context.scale.bert_vocabulary, (rows, bert.TOKENS)),
            "attention_mask": (np.arange(bert.TOKENS) < lengths).astype(np.int64),
        }
    # Pooling averages noise away, so each image also has a colour of its own.
    colour = random.standard_normal((rows, 3, 1, 1), np.float32)
    return {"image": colour + random.standard_normal((rows, 3, 224, 224), np.float32)}
