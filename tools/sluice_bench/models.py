"""The models that are measured, and requests for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sluice_bench.race import FOLDER
from sluice_tools import hub, seeded
from sluice_tools.client import Tensors
from sluice_tools.program import ROOT, sluice_json


@dataclass
class Model:
    locate: Callable[[], Path]
    inputs: list[str]
    shape: tuple[int, ...]
    slowness: float = 1

    def seconds_for(self, seconds: float) -> float:
        """A slow model needs longer for enough requests."""
        return self.slowness * seconds

    def shape_text(self) -> str:
        return "x".join(map(str, self.shape))

    def shape_flags(self) -> list[str]:
        return [f"--shape={tensor}={self.shape_text()}" for tensor in self.inputs]

    def request(self, random: np.random.Generator) -> Tensors:
        if self.inputs == ["image"]:
            return {"image": random.random(self.shape, np.float32)}
        return {
            "input_ids": random.integers(0, 30000, self.shape),
            "attention_mask": np.ones(self.shape, np.int64),  # masked tokens would time the CPU's underflow
            "token_type_ids": random.integers(0, 2, self.shape),
        }


def seeded_model(name: str) -> Model:
    return Model(lambda: seeded.generate(name, FOLDER), ["image"], (1, 3, 224, 224))


COMPARED = {
    "resnet50": seeded_model("resnet50"),
    "mobilenet_v2": seeded_model("mobilenet_v2"),
    "minilm": Model(hub.minilm, ["input_ids", "attention_mask", "token_type_ids"], (1, 128)),
    "vit": Model(lambda: ROOT / "build/models/vit/model.onnx", ["image"], (1, 3, 224, 224), slowness=3),
}
PRETRAINED_RESNET = Model(lambda: ROOT / "build/models/resnet50/model.onnx", ["image"], (1, 3, 224, 224))

# The colour photographs that scikit-image ships.
PHOTOGRAPHS = (
    "astronaut.png chelsea.png coffee.png rocket.jpg "
    "motorcycle_left.png hubble_deep_field.jpg retina.jpg ihc.png"
)


def photographs() -> list[Tensors]:
    """The first four are of other things than the rest, which also come mirrored."""

    def request(name: str, mirrored: bool) -> Tensors:
        picture = Image.open(ROOT / "build/photographs/skimage/data" / name).convert("RGB")
        pixels = np.asarray(ImageOps.fit(ImageOps.mirror(picture) if mirrored else picture, (224, 224))) / 255
        normal = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return {"image": np.ascontiguousarray(normal.transpose(2, 0, 1)[None], np.float32)}

    names = PHOTOGRAPHS.split()
    return [request(name, False) for name in names] + [request(name, True) for name in names[4:]]


@cache
def bundle_of(name: str, *flags: str) -> Path:
    """Planned once in a run. Without flags, the arrangement is Sluice's own choice."""
    folder, model = FOLDER / "".join([name, *flags]), COMPARED[name]
    plan = sluice_json("partition", model.locate(), *model.shape_flags(), *flags, "-o", folder)
    print(f"\n{folder.name}: {plan['reason']}")
    return folder
