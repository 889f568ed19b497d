"""torchvision's ResNet and transformers' BERT with an ONNX model's weights, as a peer: see peers.py."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

SLOTS = 3  # one copies in, one computes and one copies out
WARM_UP_RUNS = 2 * SLOTS

Forward = Callable[..., Any]


def resnet(weights: dict[str, Any], options: argparse.Namespace, dtype: Any) -> Forward:
    """Normalisations are folded into convolutions, as ONNX Runtime folds them."""
    from torch.fx.experimental.optimization import fuse
    from torchvision.models.resnet import Bottleneck, ResNet

    model = ResNet(Bottleneck, options.depths).eval()
    names = [name for name in model.state_dict() if not name.endswith("num_batches_tracked")]
    model.load_state_dict(model.state_dict() | dict(zip(names, weights.values(), strict=True)))
    layout = torch.contiguous_format if options.precision == "fp32" else torch.channels_last  # tensor cores'
    model = fuse(model).to(options.device, dtype, memory_format=layout)
    return lambda image: model(image.contiguous(memory_format=layout))


def bert(weights: dict[str, Any], options: argparse.Namespace, dtype: Any) -> Forward:
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=len(weights["embeddings.word_embeddings.weight"]),
        max_position_embeddings=len(weights["embeddings.position_embeddings.weight"]),
        type_vocab_size=1,
        num_hidden_layers=sum(name.endswith("query.weight") for name in weights),
    )
    model = BertModel(config, add_pooling_layer=False).eval()
    model.load_state_dict(
        {
            name: weights[name].t() if name.startswith("encoder") else weights[name]
            for name in model.state_dict()
        }
    )
    model.to(options.device, dtype)
    return lambda **inputs: model(**inputs).last_hidden_state


def read(described: dict[str, Any], device: str) -> Any:
    values = np.fromfile(described["file"], helper.tensor_dtype_to_np_dtype(described["onnx_type"]))
    tensor = torch.from_numpy(values.reshape(described["shape"]))
    return tensor.pin_memory() if device == "cuda" else tensor


class Slot:
    """The memory of one request in flight."""

    def __init__(self, order: dict[str, Any], device: str) -> None:
        self.inputs = {name: read(described, device) for name, described in order["inputs"].items()}
        self.device_inputs = {name: tensor.to(device, copy=True) for name, tensor in self.inputs.items()}
        (output,) = order["outputs"].values()
        self.output, self.output_file = read(output, device), output["file"]
        self.device_output = None  # held until it has been copied out
        self.last_step = torch.get_device_module(device).Event()


class StreamSet:
    """Copies run on streams of their own, as in the other contenders."""

    def __init__(self, forward: Forward, device: str) -> None:
        self.forward, self.device, self.api = forward, device, torch.get_device_module(device)
        self.uploads, self.computes, self.downloads = (self.api.Stream() for _ in range(3))

    def step(self, slot: Slot, stream: Any, work: Callable[[Slot], None]) -> None:
        with self.api.stream(stream):
            slot.last_step.wait(stream)
            work(slot)
            slot.last_step.record(stream)

    def upload(self, slot: Slot) -> None:
        for name, tensor in slot.inputs.items():
            slot.device_inputs[name].copy_(tensor, non_blocking=True)

    def compute(self, slot: Slot) -> None:
        slot.device_output = self.forward(**slot.device_inputs)

    def download(self, slot: Slot) -> None:
        slot.output.copy_(slot.device_output, non_blocking=True)

    def run(self, slots: list[Slot], number: int) -> None:
        current, following = slots[number % SLOTS], slots[(number + 1) % SLOTS]
        following.last_step.synchronize()
        self.step(following, self.uploads, self.upload)
        self.step(current, self.computes, self.compute)
        self.step(current, self.downloads, self.download)

    def measure(self, order: dict[str, Any]) -> float:
        slots = [Slot(order, self.device) for _ in range(SLOTS)]
        self.api.synchronize()
        for number in range(WARM_UP_RUNS):
            self.run(slots, number)
        began, elapsed, runs = time.perf_counter(), 0.0, 0
        while elapsed <= order["seconds"]:
            self.run(slots, WARM_UP_RUNS + runs)
            elapsed, runs = time.perf_counter() - began, runs + 1
        self.api.synchronize()
        slots[0].output.numpy().tofile(slots[0].output_file)
        return runs / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=["resnet50", "bert"])
    parser.add_argument("model", type=Path, help="in FP32")
    parser.add_argument("--precision", choices=["fp32", "tf32", "fp16"], required=True)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    parser.add_argument(
        "--depths", type=int, nargs=4, required=True, help="the ResNet's blocks at each level"
    )
    options = parser.parse_args()

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options.precision != "fp32"
    initializers = onnx.load(options.model).graph.initializer
    weights = {weight.name: torch.tensor(numpy_helper.to_array(weight)) for weight in initializers}
    build = bert if options.network == "bert" else resnet
    forward = build(weights, options, torch.float16 if options.precision == "fp16" else torch.float32)
    streams = StreamSet(forward, options.device)
    with torch.inference_mode():
        for line in sys.stdin:
            print(json.dumps({"throughput": streams.measure(json.loads(line))}), flush=True)


if __name__ == "__main__":
    main()
