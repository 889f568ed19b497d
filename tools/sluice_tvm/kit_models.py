"""The GPU kit's ResNet-18, compiled without its weights, which the kit makes on the GPU host.

It is the network of `sluice_tools.seeded`, with each batch normalisation folded into its convolution.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from tvm.autotvm.task.space import FallbackConfigEntity
from tvm.relay import nn

import tvm
from sluice_tvm import cuda, networks
from sluice_tvm.model import Model
from tvm import relay

ARCHITECTURE = "sm_90"
ANY_CPU = "llvm"  # the GPU host's is not known

# The most of each split, from the grid inwards. A block is 16 x 7 threads, each with 4 channels of one pixel.
CONVOLUTION_TILES = {
    "tile_f": [-1, 1, 16, 4],
    "tile_x": [-1, 1, 7, 1],
    "tile_rc": [-1, 4],
    "tile_rx": [-1, 7],
}


def resnet18(after_stem: Callable[[Any], Any]) -> Model:
    numbers = itertools.count()

    def conv(x: Any, channels: int, size: int, stride: int = 1) -> Any:
        return networks.conv(x, f"layer{next(numbers)}", channels, size, stride)

    x = nn.relu(conv(relay.var("image", shape=(1, *networks.IMAGE)), 64, 7, stride=2))
    x = after_stem(nn.max_pool2d(x, pool_size=3, strides=2, padding=1))
    for level, block in itertools.product(range(4), range(2)):
        channels, stride = 64 << level, 2 if level > 0 and block == 0 else 1
        y = conv(nn.relu(conv(x, channels, 3, stride)), channels, 3)
        x = nn.relu(y + (x if stride == 1 else conv(x, channels, 1, stride)))
    logits = networks.dense(nn.batch_flatten(nn.global_avg_pool2d(x)), f"layer{next(numbers)}", 1000)
    return Model(tvm.IRModule.from_expr(logits))


def choose_tiles(config: Any, _tuning_log: Any) -> None:
    if CONVOLUTION_TILES.keys() <= config.space_map.keys():
        for name, most in CONVOLUTION_TILES.items():
            config.fallback_split(name, most)


def build(model: Model, target: Any, config: dict[str, Any]) -> Any:
    """With no tuning log, TVM would give each block of a convolution one thread."""
    with mock.patch.object(FallbackConfigEntity, "fallback_with_reference_log", choose_tiles):
        return model.build(target, cuda.NO_VECTORS | config)


def save(built: Any, folder: Path) -> None:
    (folder / "model").mkdir()
    (folder / "model/graph.json").write_text(built.get_graph_json())
    cuda.export_fatbin_library(built.get_lib(), ARCHITECTURE, folder / "model/lib.so", folder / "work")


def gpu_target() -> Any:
    return tvm.target.Target(f"cuda -arch={ARCHITECTURE}", ANY_CPU)


def save_for_gpu(folder: Path) -> None:
    save(build(resnet18(lambda x: x), gpu_target(), {}), folder)


def save_mixed(folder: Path) -> None:
    """The stem is on the CPU."""
    model = resnet18(lambda x: relay.device_copy(x, tvm.cpu(), tvm.cuda()))
    config = {"relay.fallback_device_type": tvm.cuda().device_type}
    save(build(model, [gpu_target(), tvm.target.Target(ANY_CPU, ANY_CPU)], config), folder)
