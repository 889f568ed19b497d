"""Whole networks: those of tvm.relay.testing, and small ones of the kinds that it lacks."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from tvm.relay import nn, testing

import tvm
from sluice_tvm.model import Model, seeded
from tvm import relay

IMAGE = (3, 224, 224)


def conv(x: Any, name: str, channels: int, size: int = 3, stride: int = 1) -> Any:
    weight = relay.var(name + "_weight")
    y = nn.conv2d(x, weight, channels=channels, kernel_size=size, strides=stride, padding=size // 2)
    return nn.bias_add(y, relay.var(name + "_bias"))


def dense(x: Any, name: str, units: int) -> Any:
    return nn.bias_add(nn.dense(x, relay.var(name + "_weight"), units), relay.var(name + "_bias"), axis=-1)


def residual() -> Model:
    """Small enough to cut at every node."""
    x = nn.relu(conv(relay.var("data", shape=(1, 3, 16, 16)), "stem", 8))
    for block in ("a", "b"):
        x = nn.relu(x + conv(nn.relu(conv(x, block + "1", 8)), block + "2", 8))
    x = nn.batch_flatten(nn.max_pool2d(x, pool_size=4, strides=4))
    return seeded(dense(x, "head", 10), "data")


def pooling() -> Model:
    """Its kernels call the C library for `tanh` and for the softmax."""
    x = nn.max_pool2d(
        relay.tanh(conv(relay.var("data", shape=(1, 1, 16, 16)), "conv1", 4)), pool_size=2, strides=2
    )
    x = nn.avg_pool2d(nn.relu(conv(x, "conv2", 8)), pool_size=2, strides=2)
    return seeded(relay.Tuple([nn.softmax(dense(nn.batch_flatten(x), "head", 10))]), "data")


def lenet() -> Model:
    x = relay.var("data", shape=(1, 1, 28, 28))
    for name, channels in (("conv1", 6), ("conv2", 16)):
        x = nn.avg_pool2d(relay.tanh(conv(x, name, channels, 5)), pool_size=2, strides=2)
    x = relay.tanh(dense(relay.tanh(dense(nn.batch_flatten(x), "fc1", 120)), "fc2", 84))
    return seeded(dense(x, "fc3", 10), "data")


def yolo() -> Model:
    """Two scales joined by an upsampled route, decoded into boxes, and suppressed."""

    def block(x: Any, name: str, channels: int) -> Any:
        return nn.leaky_relu(conv(x, name, channels, stride=2), 0.1)

    def decode(x: Any, name: str) -> Any:
        cells = relay.reshape(relay.transpose(conv(x, name, 3 * 5, 1), (0, 2, 3, 1)), (1, -1, 5))
        score, centre, size = relay.split(relay.sigmoid(cells), (1, 3), axis=2)
        half = size * relay.const(0.25)
        return relay.concatenate([score, centre - half, centre + half], axis=2)

    fine = block(block(relay.var("data", shape=(1, 3, 32, 32)), "conv1", 8), "conv2", 16)
    coarse = block(fine, "conv3", 16)
    route = relay.concatenate([nn.upsampling(coarse, 2, 2), fine], axis=1)
    boxes = relay.concatenate([decode(coarse, "head1"), decode(route, "head2")], axis=1)
    count, valid, indices = relay.vision.get_valid_counts(boxes, 0.5, id_index=-1, score_index=0)
    kept = relay.vision.non_max_suppression(
        valid, count, indices, coord_start=1, score_index=0, id_index=-1, return_indices=False
    )
    return seeded(relay.Tuple([boxes, kept]), "data")


def sparse_constant(matrix: Any) -> list[Any]:
    return [relay.const(part) for part in (matrix.data, matrix.indices, matrix.indptr)]


def graph_convolution() -> Model:
    edges = scipy.sparse.random(200, 200, 0.03, "csr", np.float32, random_state=0)
    adjacency = sparse_constant((edges + edges.T + scipy.sparse.eye(200, dtype=np.float32)).tocsr())
    x = relay.var("features", shape=(200, 32))
    for name, units in (("layer1", 16), ("layer2", 7)):
        x = relay.transpose(nn.sparse_dense(relay.transpose(dense(x, name, units)), adjacency))
        x = nn.relu(x) if name == "layer1" else x
    return seeded(x, "features")


def bert(length: int = 16, width: int = 32, heads: int = 4) -> Model:
    def norm(x: Any, name: str) -> Any:
        return nn.layer_norm(x, relay.var(name + "_gamma"), relay.var(name + "_beta"))

    def by_head(x: Any) -> Any:
        return relay.transpose(relay.reshape(x, (length, heads, -1)), (1, 0, 2))

    ids, segments, mask = (
        relay.var(n, shape=(1, length), dtype="int64") for n in ("ids", "segments", "mask")
    )
    x = relay.take(relay.var("words", shape=(100, width)), ids, axis=0)
    x += relay.take(relay.var("kinds", shape=(2, width)), segments, axis=0)
    x = norm(relay.reshape(x, (length, width)) + relay.var("places", shape=(length, width)), "embedding")
    hidden = (relay.cast(mask, "float32") - relay.const(1.0)) * relay.const(1e4)
    for layer in ("first", "second"):
        query, key, value = (by_head(dense(x, layer + part, width)) for part in ("_query", "_key", "_value"))
        attention = nn.softmax(nn.batch_matmul(query, key) * relay.const((width / heads) ** -0.5) + hidden)
        mixed = relay.transpose(nn.batch_matmul(attention, relay.transpose(value, (0, 2, 1))), (1, 0, 2))
        x = norm(x + dense(relay.reshape(mixed, (length, width)), layer + "_out", width), layer + "_attended")
        wide = dense(x, layer + "_up", 4 * width)
        gelu = wide * (relay.erf(wide * relay.const(0.5**0.5)) + relay.const(1.0)) * relay.const(0.5)
        x = norm(x + dense(gelu, layer + "_down", width), layer + "_fed")
    pooled = relay.tanh(dense(relay.strided_slice(x, [0], [1]), "pooler", width))
    return seeded(relay.Tuple([x, pooled]), "ids", "segments", "mask")


def nhwc() -> Model:
    x = relay.var("data", shape=(1, 32, 32, 3))
    for layer, shape in enumerate([(3, 3, 3, 16), (3, 3, 16, 16)]):
        weight = relay.var(f"conv{layer}_hwio", shape=shape)
        x = nn.relu(nn.conv2d(x, weight, padding=1, data_layout="NHWC", kernel_layout="HWIO"))
        x = nn.max_pool2d(x, pool_size=2, strides=2, layout="NHWC")
    return seeded(dense(nn.batch_flatten(x), "head", 10), "data")


def int8() -> Model:
    x = relay.var("data", shape=(1, 4, 12, 12))
    for name in ("conv1", "conv2", "conv3"):
        x = nn.relu(conv(x, name, 16))
    model = seeded(x, "data")
    with relay.quantize.qconfig(skip_conv_layers=[], global_scale=8.0):
        quantised = relay.quantize.quantize(model.module, model.weights)
    model = Model(relay.transform.InferType()(quantised))
    if "vnni" in Path("/proc/cpuinfo").read_text():  # TVM's LLVM aborts on its use of those instructions
        model.target = "llvm -mcpu=core-avx2"
    return model


def fp16() -> Model:
    x = relay.var("data", shape=(4, 32), dtype="float16")
    for layer, shape in enumerate([(24, 32), (16, 24), (8, 16)]):
        x = nn.leaky_relu(nn.dense(x, relay.var(f"fc{layer}", shape=shape, dtype="float16")))
    return seeded(x, "data")


def sparse() -> Model:
    x = relay.var("data", shape=(4, 64))
    for seed in range(3):
        matrix = scipy.sparse.random(64, 64, 0.05, "csr", np.float32, random_state=seed)
        x = relay.tanh(nn.sparse_dense(x, sparse_constant(matrix.tobsr((8, 1)) if seed else matrix)))
    return seeded(x, "data")


def stock(function: Callable[[], Any]) -> Callable[[], Model]:
    def make() -> Model:
        made = function()
        return seeded(made["main"] if isinstance(made, tvm.IRModule) else made, "data")

    return make


NETWORKS: dict[str, Callable[[], Model]] = {
    "residual": residual,
    "lenet": lenet,
    "yolo": yolo,
    "graph_convolution": graph_convolution,
    "bert": bert,
    "nhwc": nhwc,
    "int8": int8,
    "fp16": fp16,
    "sparse": sparse,
    "mlp": stock(lambda: testing.mlp.get_net(1)),
    "dqn": stock(lambda: testing.dqn.get_net(1)),
    "dcgan": stock(lambda: testing.dcgan.get_net(1, ngf=32)),
    "resnet18": stock(lambda: testing.resnet.get_net(1, 1000, num_layers=18)),
    "mobilenet": stock(lambda: testing.mobilenet.mobile_net()),
    "squeezenet": stock(lambda: testing.squeezenet.get_net(1, IMAGE, 1000, "1.1", "float32")),
    "vgg": stock(lambda: testing.vgg.get_net(1, IMAGE, 1000, "float32")),
    "densenet": stock(lambda: testing.densenet.get_workload(batch_size=1)[0]),
    "inception_v3": stock(lambda: testing.inception_v3.get_net(1, 1000, (3, 299, 299), "float32")),
    "resnet3d": stock(lambda: testing.resnet_3d.get_net(1, 400, num_layers=18)),
}
