"""Standard image networks with seeded weights, scaled so that outputs depend on the input."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper


class Feature(NamedTuple):
    name: str
    channels: int


class Network:
    """Collects the nodes and weights of an image classifier."""

    def __init__(self, seed: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.image = Feature("image", 3)

    def weight(self, values: npt.ArrayLike) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def conv(self, x: Feature, channels: int, kernel: int, stride: int = 1, groups: int = 1) -> Feature:
        shape = (channels, x.channels // groups, kernel, kernel)
        filters = self.weight(self.random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape))
        return Feature(
            self.node("Conv", x.name, filters, strides=[stride] * 2, pads=[kernel // 2] * 4, group=groups),
            channels,
        )

    def norm(self, x: Feature, gain: float = 1) -> Feature:
        scale = self.weight(gain * self.random.uniform(0.8, 1.2, x.channels))
        bias, mean = (self.weight(self.random.normal(0, 0.05, x.channels)) for _ in range(2))
        variance = self.weight(self.random.uniform(0.8, 1.2, x.channels))
        return Feature(self.node("BatchNormalization", x.name, scale, bias, mean, variance), x.channels)

    def conv_bn(
        self, x: Feature, channels: int, kernel: int, stride: int = 1, groups: int = 1, gain: float = 1
    ) -> Feature:
        return self.norm(self.conv(x, channels, kernel, stride, groups), gain)

    def relu(self, x: Feature) -> Feature:
        return Feature(self.node("Relu", x.name), x.channels)

    def relu6(self, x: Feature) -> Feature:
        return Feature(self.node("Clip", x.name, self.weight(0), self.weight(6)), x.channels)

    def add(self, x: Feature, y: Feature) -> Feature:
        return Feature(self.node("Add", x.name, y.name), x.channels)

    def classifier(self, x: Feature, name: str, side: int | str = 224) -> onnx.ModelProto:
        pooled = self.node("Flatten", self.node("GlobalAveragePool", x.name))
        matrix = self.weight(self.random.normal(0, x.channels**-0.5, (1000, x.channels)))
        bias = self.weight(self.random.normal(0, 0.05, 1000))
        self.nodes.append(helper.make_node("Gemm", [pooled, matrix, bias], ["logits"], transB=1))
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, side, side])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def resnet(name: str, depths: list[int], *, bottleneck: bool) -> onnx.ModelProto:
    net = Network()
    x = net.relu(net.conv_bn(net.image, 64, 7, stride=2))
    x = Feature(net.node("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64)
    for level, depth in enumerate(depths):
        width = 64 << level
        for block in range(depth):
            stride = 2 if level > 0 and block == 0 else 1
            y = net.relu(net.conv_bn(x, width, 1)) if bottleneck else x
            y = net.relu(net.conv_bn(y, width, 3, stride))
            y = net.conv_bn(y, 4 * width, 1, gain=0.3) if bottleneck else net.conv_bn(y, width, 3, gain=0.3)
            skip = x if x.channels == y.channels else net.conv_bn(x, y.channels, 1, stride, gain=0.7)
            x = net.relu(net.add(y, skip))
    return net.classifier(x, name)


def mobilenet_v2() -> onnx.ModelProto:
    net = Network()
    x = net.relu6(net.conv_bn(net.image, 32, 3, stride=2))
    levels = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for level, (channels, depth, stride) in enumerate(levels):
        for block in range(depth):
            y = net.relu6(net.conv_bn(x, 6 * x.channels, 1)) if level > 0 else x
            y = net.relu6(net.conv_bn(y, y.channels, 3, stride if block == 0 else 1, y.channels))
            y = net.conv_bn(y, channels, 1, gain=0.6)
            x = net.add(x, y) if block > 0 else y
    return net.classifier(net.relu6(net.conv_bn(x, 1280, 1)), "mobilenet_v2")


def densenet121() -> onnx.ModelProto:
    net = Network()
    x = net.relu(net.conv_bn(net.image, 64, 7, stride=2))
    x = Feature(net.node("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64)
    for level, depth in enumerate([6, 12, 24, 16]):
        for _ in range(depth):
            y = net.conv(net.relu(net.conv_bn(net.relu(net.norm(x)), 128, 1)), 32, 3)
            x = Feature(net.node("Concat", x.name, y.name, axis=1), x.channels + y.channels)
        x = net.relu(net.norm(x))
        if level < 3:
            x = net.conv(x, x.channels // 2, 1)
            x = Feature(net.node("AveragePool", x.name, kernel_shape=[2, 2], strides=[2, 2]), x.channels)
    return net.classifier(x, "densenet121")


GENERATORS: dict[str, Callable[[], onnx.ModelProto]] = {
    "resnet18": lambda: resnet("resnet18", [2, 2, 2, 2], bottleneck=False),
    "resnet50": lambda: resnet("resnet50", [3, 4, 6, 3], bottleneck=True),
    "mobilenet_v2": mobilenet_v2,
    "densenet121": densenet121,
}


def generate(name: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.onnx"
    onnx.save(GENERATORS[name](), path)
    return path
