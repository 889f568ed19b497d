"""Reaches real TVM, which lives in an environment of its own. The Makefile compiles the fixtures."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from sluice_tools.client import Tensors
from sluice_tools.program import ROOT

PYTHON = ROOT / "build/tvm-env/bin/python"
FIXTURES = ROOT / "build/tvm"


def read_folder(folder: Path) -> list[Tensors]:
    """Each .npz, in the order of their names."""
    contents = []
    for file in sorted(folder.glob("*.npz")):
        with np.load(file) as arrays:
            contents.append(dict(arrays))
    assert contents, f"{folder} has no .npz files"
    return contents


def run_in_tvm(source: Path, requests: Path) -> list[Tensors]:
    """The answers of TVM's pipeline executor for an export folder, or of its graph executor for any other."""
    with tempfile.TemporaryDirectory() as answers:
        runtime = FIXTURES / "pipeline_runtime/pipeline_runtime.so"
        command = [PYTHON, "-m", "sluice_tvm.peer", "run", source, requests, answers, "--runtime", runtime]
        subprocess.run(list(map(str, command)), cwd=ROOT / "tools", check=True)
        return read_folder(Path(answers))
