"""OpenVINO under load. It runs in the peers' environment, and prints its result as JSON."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_SECONDS = 0.3
TOLERANCES = {"f32": 1e-4, "bf16": 0.1}


def compile_model(file: Path, inputs: dict[str, Any], streams: int, precision: str) -> Any:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it would report to its makers
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})  # fixed shapes are its best
    mode = {"NUM_STREAMS": streams, "PERFORMANCE_HINT": "THROUGHPUT" if streams > 1 else "LATENCY"}
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision, **mode})
    return openvino.AsyncInferQueue(compiled, 2 * streams)  # so that no stream waits for Python


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "request", "answer"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--streams", type=int, required=True)
    parser.add_argument("--precision", choices=TOLERANCES, default="f32")
    parser.add_argument("--seconds", type=float, required=True)
    arguments = parser.parse_args()
    inputs = dict(np.load(arguments.request))
    queue = compile_model(arguments.model, inputs, arguments.streams, arguments.precision)
    for _ in range(len(queue)):
        queue.start_async(inputs)
    queue.wait_all()

    ends: list[list[float]] = [[] for _ in range(len(queue))]
    queue.set_callback(lambda _, slot: ends[slot].append(time.perf_counter()))
    begin = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < begin + arguments.seconds:
        queue.start_async(userdata=queue.get_idle_request_id())
    end = time.perf_counter()
    queue.wait_all()

    for name, wanted in np.load(arguments.answer).items():
        found = queue[0].get_tensor(name).data
        limit = TOLERANCES[arguments.precision] * np.abs(wanted).max()
        np.testing.assert_allclose(found, wanted, atol=limit, err_msg=name)
    # A slot's requests follow each other without a gap, so this has no error at the window's edges.
    loaded = [[moment for moment in slot if begin <= moment <= end] for slot in ends]
    throughput = sum((len(slot) - 1) / (slot[-1] - slot[0]) for slot in loaded)
    status = Path("/proc/self/status").read_text().split()
    print(
        json.dumps(
            {"throughput": throughput, "peak_memory_bytes": int(status[status.index("VmHWM:") + 1]) * 1024}
        )
    )


if __name__ == "__main__":
    main()
