"""The latency that a Python stage adds when it does nothing: that of five in a row, less that of one."""

import json
import shutil
import statistics

import numpy as np

from sluice_bench.loads import Call, HttpLoad
from sluice_bench.race import FOLDER, PEERS, Race, Result, spread, verdict
from sluice_bench.triton_models import add_model
from sluice_tools.program import Daemon, Server
from sluice_tools.triton_server import Triton, add_python_backend

SERVED = "Sluice"
LATENCY_TARGET = 1 / 3
STAGE = """class Same:
    inputs, outputs = {"x": ("FP32", [1, 4])}, {"y": ("FP32", [1, 4])}
    def __call__(self, x): return {"y": x}
"""
MODEL = """import triton_python_backend_utils as utils
class TritonPythonModel:
    def execute(self, requests): return [utils.InferenceResponse(each.inputs()) for each in requests]
"""
ROW = "data_type: TYPE_FP32 dims: [1, 4]"
COUNTS = (1, 5)


def signature(output: str) -> str:
    return f'input {{name: "x" {ROW}}} output {{name: "{output}" {ROW}}} '


class EmptyStageRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        self.chains = {
            f"{server}, {count} in a row": (server, count)
            for server in ("Triton", SERVED)
            for count in COUNTS
        }
        super().__init__(name, cpus, list(self.chains))
        self.servers: dict[str, Server] = {}

    def set_up(self) -> None:
        folder = FOLDER / self.name
        shutil.rmtree(folder, ignore_errors=True)
        add_python_backend(PEERS, folder)
        (folder / "stage.py").write_text(STAGE)
        for number in range(max(COUNTS)):
            add_model(
                folder, f"s{number}", 'backend: "python" instance_group {kind: KIND_CPU} ' + signature("x")
            )
            (folder / f"models/s{number}/1/model.py").write_text(MODEL)
        for count in COUNTS:
            names = ["x", *(f"t{number}" for number in range(count - 1)), "y"]
            steps = [
                f'step {{model_name: "s{number}" model_version: 1 '
                f'input_map {{key: "x" value: "{names[number]}"}} '
                f'output_map {{key: "x" value: "{names[number + 1]}"}}}}'
                for number in range(count)
            ]
            scheduling = f"ensemble_scheduling {{{' '.join(steps)}}}"
            add_model(folder, f"m{count}", 'platform: "ensemble" ' + signature("y") + scheduling)
            sources = ["input.x", *(f"s{number}.y" for number in range(count))]
            stages = {f"s{i}": {"python": "stage.py:Same", "inputs": {"x": sources[i]}} for i in range(count)}
            (folder / f"m{count}.yaml").write_text(
                json.dumps({"stages": stages, "outputs": {"y": sources[-1]}})
            )
        triton = self.running.enter_context(Triton(PEERS, folder, "--http-thread-count=1"))
        for contender, (server, count) in self.chains.items():
            self.servers[contender] = (
                self.running.enter_context(Daemon(folder / f"m{count}.yaml")) if server == SERVED else triton
            )

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        x = np.random.default_rng(round_number).random((1, 4), np.float32)
        call = Call(f"m{self.chains[contender][1]}", {"x": x}, {"y": x})
        return HttpLoad(call, 1, binary=True, heavy=False).measure(self.servers[contender], seconds)

    def added_us(self, server: str) -> list[float]:
        few, many = (self.results[f"{server}, {count} in a row"] for count in COUNTS)
        stages = COUNTS[1] - COUNTS[0]
        return [(b["median_us"] - a["median_us"]) / stages for a, b in zip(few, many, strict=True)]

    def report(self) -> None:
        self.print_table({})
        ours, theirs = self.added_us(SERVED), self.added_us("Triton")
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        verdict(
            statistics.median(ratios) <= LATENCY_TARGET,
            f"a stage adds {statistics.median(ours):.0f} us, {spread(ratios)} x Triton's "
            f"{statistics.median(theirs):.0f} us, target {LATENCY_TARGET:.2f}",
        )
