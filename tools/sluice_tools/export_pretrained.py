"""Exports pretrained models from PyTorch. Runs in tools/export-environment.yml."""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path

import timm
import torch
import transformers

IMAGES = (torch.zeros(2, 3, 224, 224),)


def export_resnet50(path: Path) -> None:
    """With the TorchScript exporter, which keeps the weights inside the model file."""
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    torch.onnx.export(
        model,
        IMAGES,
        path,
        dynamo=False,
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
    )


def export_vit(path: Path) -> None:
    """With the default exporter, which writes external data."""
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    torch.onnx.export(
        model.eval(),
        IMAGES,
        path,
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
    )


def export_distilgpt2(path: Path) -> None:
    """Without a cache: each request has the whole text."""
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    tokens = {name: torch.ones(2, 5, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    torch.onnx.export(
        model.eval(),
        (),
        path,
        kwargs=tokens,
        output_names=["logits"],
        dynamic_shapes={name: {0: "batch", 1: "length"} for name in tokens},
    )


EXPORTERS: dict[str, Callable[[Path], None]] = {
    "resnet50": export_resnet50,
    "vit": export_vit,
    "distilgpt2": export_distilgpt2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets NAME/model.onnx for each model")
    folder = parser.parse_args().folder
    for name, export in EXPORTERS.items():
        if (folder / name).exists():
            continue
        partial = folder / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        export(partial / "model.onnx")
        partial.rename(folder / name)


if __name__ == "__main__":
    main()
