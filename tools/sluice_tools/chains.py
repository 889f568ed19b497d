"""The two examples with Python stages, requests for them, and the same steps in plain Python."""

import io
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tokenizers import Tokenizer

from sluice_tools import seeded
from sluice_tools.client import Reference, Tensors
from sluice_tools.program import ROOT

EXPORT_PYTHON = ROOT / "build/export-env/bin/python"
WORDS = """how why where can my the a reset password order river cheap flights weather tomorrow best recipe
for broken screen return policy near me open late quantum dishwasher unbelievably café 東京"""


def copy_example(name: str, folder: Path) -> Path:
    return shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True)


def jpeg(seed: int, size: tuple[int, int] = (640, 480)) -> bytes:
    """Patches of colour with fine grain, which compress about as a photograph does."""
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(0, 256, (3 + seed % 9, 4 + seed % 13, 3), np.uint8)).resize(
        size
    )
    grainy = np.asarray(patches) + random.normal(0, 8, (size[1], size[0], 1))
    file = io.BytesIO()
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=85)
    return file.getvalue()


def few_words(seed: int) -> str:
    random = np.random.default_rng(seed)
    return " ".join(random.choice(WORDS.split(), random.integers(3, 7)))


def prepare_images(folder: Path, *, pretrained: bool) -> Path:
    """Without PyTorch, a small network with seeded weights takes the place of the pretrained one."""
    copy_example("images", folder)
    if pretrained:
        subprocess.run([EXPORT_PYTHON, "-W", "ignore", folder / "prepare.py"], check=True)
    else:
        seeded.generate("mobilenet_v2", folder).rename(folder / "resnet50.onnx")
        (folder / "labels.txt").write_text("".join(f"class {index}\n" for index in range(1000)))
        np.savez(folder / "sample.npz", jpeg=[jpeg(0)])
    return folder / "pipeline.yaml"


def prepare_texts(folder: Path) -> Path:
    subprocess.run([sys.executable, copy_example("texts", folder) / "prepare.py"], check=True)
    return folder / "pipeline.yaml"


class PlainImages:
    def __init__(self, folder: Path) -> None:
        self.model = Reference(folder / "resnet50.onnx")
        self.labels = (folder / "labels.txt").read_bytes().splitlines()

    def __call__(self, data: bytes) -> Tensors:
        picture = Image.open(io.BytesIO(data)).convert("RGB")
        pixels = np.asarray(ImageOps.fit(picture, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)) / 255
        image = ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
        (logits,) = self.model({"image": image[None].astype(np.float32)})["logits"]
        best = sorted(range(1000), key=lambda index: -logits[index])[:5]
        return {
            "labels": np.array([[self.labels[index] for index in best]], object),
            "scores": (np.exp(logits) / np.exp(logits).sum())[None, best],
        }


class PlainTexts:
    def __init__(self, folder: Path) -> None:
        self.model = Reference(folder / "minilm.onnx")
        self.tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()

    def __call__(self, text: str) -> Tensors:
        ids = np.array([self.tokenizer.encode(text, padding=None, truncation=None).ids], np.int64)
        request = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        mean = self.model(request)["last_hidden_state"].mean(1)
        return {"embedding": mean / np.linalg.norm(mean)}
