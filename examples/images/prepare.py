"""Exports timm's pretrained ResNet-50 beside this file, with its labels and a request to measure with."""

import io
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

folder = Path(__file__).parent

torch.onnx.export(
    timm.create_model("resnet50.a1_in1k", pretrained=True).eval(),
    (torch.zeros(2, 3, 224, 224),),
    folder / "resnet50.onnx",
    dynamo=False,
    input_names=["image"],
    output_names=["logits"],
    dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
)

classes = timm.data.ImageNetInfo()
names = [classes.index_to_description(index).split(",")[0] for index in range(1000)]
(folder / "labels.txt").write_text("\n".join(names) + "\n", encoding="utf-8")

jpeg = io.BytesIO()
Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).convert("RGB").save(jpeg, "JPEG")
np.savez(folder / "sample.npz", jpeg=[jpeg.getvalue()])
