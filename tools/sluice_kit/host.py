"""Finds the host's CUDA libraries and its GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from sluice_tools.program import SLUICE

KIT = SLUICE.parents[1]
ONNXRUNTIME = KIT / "onnxruntime/libonnxruntime.so"
GPU = "cuda:0"
DRIVER_FOLDER = Path("/usr/local/nvidia/lib64")
PROBE_SECONDS = 60


def use_libraries() -> None:
    """For the programs that this process starts. Folders that the user has named stay first."""
    in_wheels = [folder for root in sys.path for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    folders = [os.environ.get("LD_LIBRARY_PATH"), *in_wheels, DRIVER_FOLDER]
    os.environ["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in folders if folder)
    os.environ["SLUICE_ONNXRUNTIME"] = str(ONNXRUNTIME)


def describe() -> dict[str, Any]:
    """What `sluice devices` says, or else why it could not, as the error of CUDA."""
    command = [str(SLUICE), "devices", "--json", "--quiet"]
    try:
        listed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=PROBE_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        return {"gpus": [], "gpu_errors": {"cuda": str(error)}}
    return dict(json.loads(listed.stdout))


def gpu_in(machine: dict[str, Any]) -> dict[str, Any] | None:
    return next((gpu for gpu in machine["gpus"] if gpu["device"] == GPU), None)
