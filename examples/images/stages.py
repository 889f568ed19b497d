import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

Arrays = dict[str, Any]

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
MOST_PIXELS = 50_000_000


class Decode:
    inputs = {"jpeg": ("BYTES", [-1])}
    outputs = {"image": ("FP32", [-1, 3, 224, 224])}

    def __call__(self, jpeg: Any) -> Arrays:
        pixels = np.stack([self.crop(data) for data in jpeg]).astype(np.float32)
        return {"image": ((pixels / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2)}

    def crop(self, data: bytes) -> Any:
        try:
            picture = Image.open(io.BytesIO(data), formats=["JPEG"])
            if picture.width * picture.height > MOST_PIXELS:
                raise ValueError(f"the picture has more than {MOST_PIXELS} pixels")
            upright = ImageOps.exif_transpose(picture).convert("RGB")
        except Exception as error:  # Pillow raises many kinds on damaged files
            raise ValueError(f"this is not a whole JPEG: {error}") from error  # the client gets a 400
        return np.asarray(ImageOps.fit(upright, (224, 224), Image.Resampling.BICUBIC, bleed=0.025))


class Name:
    inputs = {"logits": ("FP32", [-1, 1000])}
    outputs = {"labels": ("BYTES", [-1, -1]), "scores": ("FP32", [-1, -1])}

    def __init__(self, labels: str, top: int = 5) -> None:
        self.labels = np.array(Path(labels).read_text(encoding="utf-8").splitlines(), object)
        self.top = top

    def __call__(self, logits: Any) -> Arrays:
        odds = np.exp(logits - logits.max(1, keepdims=True))
        best = np.argsort(-logits, 1)[:, : self.top]
        scores = np.take_along_axis(odds, best, 1) / odds.sum(1, keepdims=True)
        return {"labels": self.labels[best], "scores": scores}
