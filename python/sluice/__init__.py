"""Sluice runs a model as a pipeline of stages, each on its own cores, GPU or host."""

import os
import sys
from importlib.metadata import version

from sluice.arrays import Arrays, read_tensors, write_tensors
from sluice.commands import partition, profile
from sluice.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    StageFailed,
    TooLarge,
    Unavailable,
)
from sluice.pipeline import Pipeline, StageInfo, TensorInfo
from sluice.sequence import Sequence

__all__ = [
    "Arrays",
    "Cancelled",
    "DeadlineExceeded",
    "Error",
    "InvalidArgument",
    "Pipeline",
    "Sequence",
    "StageFailed",
    "StageInfo",
    "TensorInfo",
    "TooLarge",
    "Unavailable",
    "partition",
    "profile",
    "read_tensors",
    "write_tensors",
]
__version__ = version("sluice")

# Python stages then find the packages that this program has, whatever PATH is.
os.environ.setdefault("SLUICE_PYTHON", sys.executable)
