"""The models that are measured, and requests for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from sluice_bench.race import FOLDER
from sluice_tools import hub, seeded
from sluice_tools.client import Tensors
from sluice_tools.program import SLUICE, sluice_json


@dataclass
class Model:
    locate: Callable[[], Path]
    inputs: list[str]
    shape: tuple[int, ...]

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
}


@cache
def bundle_of(name: str, *flags: str, program: Path = SLUICE) -> Path:
    """Planned once in a run. Without flags, the arrangement is Sluice's own choice."""
    folder = FOLDER / "".join([name, *flags, "" if program == SLUICE else "-of-the-release"])
    model = COMPARED[name]
    sluice_json("partition", model.locate(), *model.shape_flags(), *flags, "-o", folder, program=program)
    return folder
