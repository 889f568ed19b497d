"""Triton's model repositories, for its ONNX Runtime backend."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from sluice_tools.three_stage import EXAMPLE

MATRIX = "data_type: TYPE_FP32 dims: [3, 3]"
ENSEMBLE = (
    f"""platform: "ensemble"
input [{{name: "data_0" {MATRIX}}}, {{name: "data_1" {MATRIX}}}]
output [{{name: "result" {MATRIX}}}]
"""
    + """ensemble_scheduling { step [
  { model_name: "first" model_version: 1
    input_map {key: "data_0" value: "data_0"}
    output_map [{key: "plus_one" value: "plus_one"}, {key: "minus_two" value: "minus_two"}] },
  { model_name: "second" model_version: 1
    input_map [{key: "data_0" value: "plus_one"}, {key: "data_1" value: "data_1"}]
    output_map {key: "sum" value: "sum"} },
  { model_name: "third" model_version: 1
    input_map [{key: "data_0" value: "sum"}, {key: "data_1" value: "minus_two"}]
    output_map {key: "result" value: "result"} }
] }
"""
)


@dataclass(frozen=True)
class Settings:
    instances: int
    threads: int  # of each instance
    network_threads: int = 2

    def __str__(self) -> str:
        return f"Triton, {self.instances} x {self.threads} threads, {self.network_threads} for HTTP"


def add_model(folder: Path, name: str, config: str, file: Path | None = None) -> None:
    (folder / "models" / name / "1").mkdir(parents=True)
    (folder / "models" / name / "config.pbtxt").write_text(config)
    if file:
        (folder / "models" / name / "1/model.onnx").symlink_to(file)


def write_repository(folder: Path, backend: Path, name: str, source: Path, settings: Settings) -> None:
    """Triton reads the signatures from the models. The example becomes an ensemble."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "backends").mkdir(parents=True)
    (folder / "backends/onnxruntime").symlink_to(backend)
    config = f"""backend: "onnxruntime"
instance_group [{{kind: KIND_CPU count: {settings.instances}}}]
parameters {{key: "intra_op_thread_count" value {{string_value: "{settings.threads}"}}}}
parameters {{key: "inter_op_thread_count" value {{string_value: "1"}}}}
"""
    if source != EXAMPLE:
        add_model(folder, name, config, source)
        return
    add_model(folder, name, ENSEMBLE)
    for stage in EXAMPLE.parent.glob("*.onnx"):
        add_model(folder, stage.stem, config, stage)
