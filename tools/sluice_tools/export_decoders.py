"""Exports pretrained language models. Runs in the environment of the exporter that is named."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"

# Each folder's model, and GenAI's precision or None for optimum.
EXPORTS = {
    "smollm2-genai": (SMOLLM2, "fp32"),
    "smollm2-genai-int4": (SMOLLM2, "int4"),
    "smollm2-optimum": (SMOLLM2, None),
    "distilgpt2-optimum": (DISTILGPT2, None),
}


def download(name: str) -> str:
    files = [
        "model.safetensors",
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    return snapshot_download(
        name, allow_patterns=[*files, "special_tokens_map.json", "vocab.json", "merges.txt"]
    )


def export(weights: str, precision: str | None, folder: Path) -> None:
    if precision:
        cache = folder / "cache"
        command = [
            "onnxruntime_genai.models.builder",
            "-i",
            weights,
            "-o",
            folder,
            "-p",
            precision,
            "-e",
            "cpu",
        ]
        command += ["-c", cache, "--extra_options", "hf_token=false"]
    else:
        command = ["optimum.exporters.onnx", "-m", weights, "--task", "text-generation-with-past", folder]
    libraries = {
        "LD_LIBRARY_PATH": f"{sys.prefix}/lib"
    }  # or a wheel loads the system's older C++ library first
    subprocess.run([sys.executable, "-m", *map(str, command)], check=True, env=os.environ | libraries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets a folder for each export")
    parser.add_argument("exporter", choices=["genai", "optimum"])
    arguments = parser.parse_args()
    folder = arguments.folder
    for name, (model, precision) in EXPORTS.items():
        if arguments.exporter not in name or (folder / name).exists():
            continue
        partial = folder / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        export(download(model), precision, partial)
        partial.rename(folder / name)


if __name__ == "__main__":
    main()
