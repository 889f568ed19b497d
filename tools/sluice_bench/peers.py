"""The commands that run an engine by itself, for `run_timed`."""

from functools import cache
from pathlib import Path

from sluice_bench.models import Model
from sluice_bench.race import PEERS
from sluice_tools.program import SLUICE, sluice_json


@cache
def onnx_runtime_library() -> str:
    return str(sluice_json("devices")["onnxruntime"]["library"])


def onnx_runtime(model: Model, cpus: list[int], *flags: str) -> list[object]:
    return [
        *[SLUICE.with_name("ort-peer"), model.locate(), "--library", onnx_runtime_library()],
        *[f"--shape={model.shape_text()}", "--cpus=" + ",".join(map(str, cpus)), *flags],
    ]


def openvino(file: Path, request: Path, answer: Path, *flags: str) -> list[object]:
    return [PEERS / "bin/python", "-m", "sluice_bench.openvino_peer", file, request, answer, *flags]
