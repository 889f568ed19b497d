"""`make soak`: what a daemon must show over time, under overload, under siege and over a million requests."""

import argparse
import asyncio
import json
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import tritonclient.grpc
from onnx import numpy_helper

from sluice_bench.race import MIB, verdict
from sluice_bench.siege import besiege
from sluice_tools.client import triton_inputs
from sluice_tools.program import ROOT, Daemon

WIDTH, GROWTH = 1024, 4000
SHARE_OF_PEAK_TARGET = 0.9
FLAT_MEMORY = 2 * MIB


def http_request(model: str, **tensors: list[float]) -> bytes:
    inputs = [
        {
            "name": name,
            "datatype": "FP32",
            "shape": [3, 3] if len(data) == 9 else [len(data)],
            "parameters": {"binary_data_size": 4 * len(data)},
        }
        for name, data in tensors.items()
    ]
    text = json.dumps({"inputs": inputs}).encode()
    body = text + b"".join(np.array(data, np.float32).tobytes() for data in tensors.values())
    header = f"Content-Length: {len(body)}\r\nInference-Header-Content-Length: {len(text)}"
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n".encode() + body


def write_swelling_model(file: Path) -> None:
    """Its first stage turns 4 KiB into 16 MB, and its second is the slower."""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]> g (float[{WIDTH}] x) => (float y) {{
            large = Mul(x, ones)  a = Sin(large)  b = Asin(a)  y = ReduceMax<keepdims=0>(b) }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(np.ones((GROWTH, 1), np.float32), "ones"))
    onnx.save(model, file)


class Load:
    """Each request carries its own value, which its answer must return."""

    def __init__(self, address: str) -> None:
        self.host, self.port = address.split(":")
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self.requests = [http_request("swell", x=[i / 100] * WIDTH) for i in range(100)]
        self.sent = 0
        self.statuses: Counter[int] = Counter()

    async def ask(self) -> None:
        number = self.sent % 100
        self.sent += 1
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection(self.host, self.port)
        writer.write(self.requests[number])
        words = (await reader.readuntil(b"\r\n\r\n")).split()
        body = await reader.readexactly(int(words[words.index(b"Content-Length:") + 1]))
        if words[1] == b"200":
            assert abs(json.loads(body)["outputs"][0]["data"][0] - number / 100) < 1e-4
        self.statuses[int(words[1])] += 1
        self.idle.append((reader, writer))

    async def rate_of_answers(self, seconds: float, arrivals: float | None) -> float:
        """With `arrivals` a second whatever happens, or else with eight clients that wait for answers."""
        began, before = time.monotonic(), self.statuses[200]

        async def client() -> None:
            while time.monotonic() < began + seconds:
                await self.ask()

        async with asyncio.TaskGroup() as group:
            for i in range(8 if arrivals is None else int(arrivals * seconds)):
                await asyncio.sleep(0 if arrivals is None else began + i / arrivals - time.monotonic())
                group.create_task(client() if arrivals is None else self.ask())
        return (self.statuses[200] - before) / (time.monotonic() - began)


async def overload(folder: Path, rounds: int) -> bool:
    write_swelling_model(folder / "swell.onnx")
    with Daemon(folder / "swell.onnx", "--cut", "large", "--queue", 16) as daemon:
        # Each credit may hold a large tensor, and the second stage two more. An arena may double that.
        ceiling = daemon.memory_bytes() + 2 * (6 + 2) * 4 * WIDTH * GROWTH
        load, peaks, shares = Load(daemon.address), [], []
        for _ in range(rounds):
            peaks.append(await load.rate_of_answers(3, None))
            shares.append(await load.rate_of_answers(3, 10 * peaks[-1]) / peaks[-1])
        memory = daemon.peak_memory_bytes()
    share = statistics.median(shares)
    print(f"Ten times a peak of {statistics.median(peaks):.1f} requests/s, in {rounds} rounds:")
    answered_once = load.statuses[200] + load.statuses[503] == load.sent
    verdict(
        answered_once,
        f"{load.sent} requests: {load.statuses[200]} right answers, {load.statuses[503]} refusals",
    )
    verdict(memory <= ceiling, f"peak memory {memory / MIB:.0f} MiB, ceiling {ceiling / MIB:.0f} MiB")
    verdict(
        share >= SHARE_OF_PEAK_TARGET,
        f"accepted requests flow at {share:.3f} of the peak, target {SHARE_OF_PEAK_TARGET}",
    )
    return answered_once and memory <= ceiling and share >= SHARE_OF_PEAK_TARGET


def send_over_http(daemon: Daemon, count: int) -> None:
    """On a new connection for each thousand, a hundred at a time."""
    burst = http_request("m", data_0=[1] * 9, data_1=[2] * 9) * 100
    host, port = daemon.address.split(":")
    for _ in range(count // 1000):
        with socket.create_connection((host, int(port))) as connection:
            for _ in range(10):
                connection.sendall(burst)
                replies = b""
                while replies.count(b"]}]}") < 100:
                    replies += (piece := connection.recv(1 << 16))
                    assert piece
                    assert b"error" not in piece
                assert replies.count(b"[26,26,26,26,26,26,26,26,26]") == 100


def send_over_grpc(daemon: Daemon, count: int) -> None:
    ones = np.ones((3, 3), np.float32)
    inputs = triton_inputs({"data_0": ones, "data_1": 2 * ones}, protocol=tritonclient.grpc)
    with tritonclient.grpc.InferenceServerClient(daemon.grpc_address) as client:
        for _ in range(count):
            assert client.infer("m", inputs).as_numpy("result")[0, 0] == 26


def marathon(requests: int) -> bool:
    readings = []
    with Daemon(ROOT / "configs/three-stage/pipeline.yaml", "--name", "m") as daemon:
        for _ in range(10):
            send_over_http(daemon, requests * 9 // 100)
            send_over_grpc(daemon, requests // 100)
            readings.append(daemon.memory_bytes())
    print(
        f"{requests} requests, a tenth over gRPC. MiB after each tenth:",
        *(f"{r / MIB:.1f}" for r in readings),
    )
    growth = max(readings[2:]) - readings[1]
    verdict(
        growth <= FLAT_MEMORY,
        f"memory grew {growth / MIB:.2f} MiB after the first fifth, limit {FLAT_MEMORY / MIB:.0f}",
    )
    return growth <= FLAT_MEMORY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--siege-seconds", type=float, default=60)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = [
            asyncio.run(overload(Path(folder), arguments.rounds)),
            asyncio.run(besiege(Path(folder), arguments.siege_seconds)),
            marathon(arguments.requests),
        ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
