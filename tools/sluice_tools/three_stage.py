"""The example in configs/three-stage. `python -m sluice_tools.three_stage FOLDER` writes its models."""

import sys
from pathlib import Path

import onnx
import onnx.parser

from sluice_tools.client import Tensors
from sluice_tools.program import ROOT

EXAMPLE = ROOT / "configs/three-stage/pipeline.yaml"
HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
MODELS = {
    "first": """
        first (float[3,3] data_0) => (float[3,3] plus_one, float[3,3] minus_two, float[3,3] tripled)
        <float one = {1}, float two = {2}, float three = {3}> {
            plus_one = Add(data_0, one)
            minus_two = Sub(data_0, two)
            tripled = Mul(data_0, three)
        }""",
    "second": """
        second (float[3,3] data_0, float[3,3] data_1) => (float[3,3] sum)
        <float two = {2}, float three = {3}> {
            plus_two = Add(data_0, two)
            joined = Add(plus_two, data_1)
            sum = Add(joined, three)
        }""",
    "third": """
        third (float[3,3] data_0, float[3,3] data_1) => (float[3,3] result)
        <float three = {3}> {
            tripled = Mul(data_0, three)
            result = Add(tripled, data_1)
        }""",
}


def example_answer(request: Tensors) -> Tensors:
    x, y = request["data_0"], request["data_1"]
    return {"result": ((x + 1) + 2 + y + 3) * 3 + (x - 2)}


def write(folder: Path) -> None:
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(HEADER + text), folder / f"{name}.onnx")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
