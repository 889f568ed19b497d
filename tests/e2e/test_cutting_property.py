"""Random graphs, cut at random places, equal the uncut graph."""

import numpy as np
import onnx
import pytest
from onnx import helper

from sluice_tools.client import Reference, assert_same
from sluice_tools.seeded import Network
from support import floats, manifest, run, run_bundle_in_plain_onnxruntime, save, sluice

FLOAT = onnx.TensorProto.FLOAT


class RandomGraph(Network):
    """Images of one size through random layers, so that fusions and blocked layouts come into play."""

    def __init__(self, seed):
        super().__init__(seed)
        self.channels = int(self.random.choice([4, 16, 24, 32]))
        self.images = ["p", "q"]
        self.filters = []
        layers = [self.conv] * 4 + [self.binary] * 3 + [self.unary] * 2
        layers += [self.pool, self.batch_norm, self.split_and_join, self.reshape, self.branch, self.gate]
        for _ in range(self.random.integers(6, 25)):
            self.images.append(self.pick(layers)())

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def any_image(self):
        return self.pick(self.images if self.random.random() < 0.3 else self.images[-2:])

    def conv(self):
        if not self.filters or self.random.random() < 0.7:
            kernel, groups = self.pick([(1, 1), (3, 1), (3, self.channels)])
            shape = (self.channels, self.channels // groups, kernel, kernel)
            values = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
            self.filters.append((self.weight(values), kernel, groups))
        name, kernel, groups = self.pick(self.filters)
        return self.node("Conv", self.any_image(), name, pads=[kernel // 2] * 4, group=groups)

    def binary(self):
        return self.node(self.pick(["Add", "Add", "Sub", "Max"]), self.any_image(), self.any_image())

    def unary(self):
        return self.node(self.pick(["Relu", "Relu", "Sigmoid", "Tanh", "Identity", "Neg"]), self.any_image())

    def pool(self):
        return self.node(
            self.pick(["MaxPool", "AveragePool"]), self.any_image(), kernel_shape=[3, 3], pads=[1] * 4
        )

    def batch_norm(self):
        statistics = [self.weight(self.random.uniform(0.5, 1.5, self.channels)) for _ in range(4)]
        return self.node("BatchNormalization", self.any_image(), *statistics)

    def split_and_join(self):
        halves = [f"half_{len(self.nodes)}_{i}" for i in range(2)]
        self.nodes.append(helper.make_node("Split", [self.any_image()], halves, axis=1))
        return self.node("Concat", halves[1], self.node("Sin", halves[0]), axis=1)

    def reshape(self):
        flat = self.node("Tanh", self.node("Flatten", self.any_image()))
        return self.node("Reshape", flat, self.node("Shape", self.any_image()))

    def gate(self):
        return self.node(
            "Mul", self.any_image(), self.node("Sigmoid", self.node("GlobalAveragePool", self.any_image()))
        )

    def branch(self):
        def body(op):
            name = f"{op}_in_{len(self.nodes)}"
            node = helper.make_node(op, [self.any_image(), self.any_image()], [name])
            return helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, FLOAT, None)])

        positive = self.node("Greater", self.node("ReduceMean", "p", keepdims=0), self.weight(0))
        return self.node("If", positive, then_branch=body("Add"), else_branch=body("Sub"))

    def model(self):
        side = self.pick([6, "side"])
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.images[2:] if name not in read or self.random.random() < 0.1]

        def declare(names):
            return [
                helper.make_tensor_value_info(n, FLOAT, ["batch", self.channels, side, side]) for n in names
            ]

        graph = helper.make_graph(self.nodes, "random", declare(["p", "q"]), declare(outputs), self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), side


@pytest.mark.parametrize("seed", range(100))
def test_random_cuts_equal_the_uncut_graph(seed, tmp_path):
    graph = RandomGraph(seed)
    proto, side = graph.model()
    model, bundle = save(proto, tmp_path / "model.onnx"), tmp_path / "bundle"
    stages = int(graph.random.integers(2, 6))
    tensors = [node.output[0] for node in graph.nodes[:-1]]
    by_hand = [f"--cut={tensor}" for tensor in graph.random.choice(tensors, stages - 1, replace=False)]
    flags = by_hand if seed % 4 else [f"--stages={stages}"]
    sluice("partition", model, *flags, f"--shape=p=1x{graph.channels}x6x6", "-o", bundle)
    assert len(manifest(bundle)["stages"]) == stages

    for batch, size in [(1, 6), (3, 9 if side == "side" else 6)]:
        request = {
            name: floats(batch, graph.channels, size, size, seed=seed + i) for i, name in enumerate("pq")
        }
        expected = Reference(model)(request)
        assert_same(run(bundle, request, tmp_path), expected)
    assert_same(run_bundle_in_plain_onnxruntime(bundle, request), expected)
