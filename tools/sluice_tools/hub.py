"""Pretrained ONNX models from Hugging Face, as symlinks in its cache."""

from pathlib import Path

from huggingface_hub import hf_hub_download


def minilm(*, quantised: bool = False) -> Path:
    file = "onnx/model_quantized.onnx" if quantised else "onnx/model.onnx"
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file))


def piper_voice() -> Path:
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", file))
