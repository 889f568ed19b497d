"""Downloads all-MiniLM-L6-v2 beside this file, and writes a request to measure with."""

import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

folder = Path(__file__).parent

for source, name in [("onnx/model.onnx", "minilm.onnx"), ("tokenizer.json", "tokenizer.json")]:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", source), folder / name)

np.savez(folder / "sample.npz", text=["How do I reset my password?"])
