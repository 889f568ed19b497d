"""A well-behaved client beside stalled uploads, unread replies, idle connections and an overloaded model."""

import asyncio
import contextlib
import json
import resource
import socket
import struct
import time
from collections import Counter
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import onnx
import onnx.parser
from tritonclient.grpc import service_pb2, service_pb2_grpc

from sluice_bench.race import MIB, verdict
from sluice_tools.program import Daemon

IDLE_CONNECTIONS = 10_000
BUDGET = 1024 * MIB  # the default max_bytes_in_flight
REPLY = 64 * MIB
CEILING = 3 * BUDGET + REPLY  # as the manual states it, above the daemon at rest

GRAPHS = {
    "good": "g (float[N] x) => (float[N] y) { y = Neg(x) }",
    "large": "g (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }",
    "busy": """g (float[N] x) => (float[1] y) <int64[2] s = {96, 1}> {
        e = Expand(x, s)  a = Sin(e)  b = Asin(a)  m = ReduceMax<keepdims=0>(b)  y = Add(m, one) }""",
}
Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def write_models(folder: Path) -> Path:
    for name, graph in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1, np.float32), "one"))
        onnx.save(model, folder / f"{name}.onnx")
    models = {name: {"source": f"{name}.onnx", "stages": 1} for name in GRAPHS}
    (folder / "siege.yaml").write_text(json.dumps({"server": {"drain_timeout": "1s"}, "models": models}))
    return folder / "siege.yaml"


def request_head(model: str, name: str, datatype: str, count: int, size: int) -> bytes:
    tensor = {"name": name, "datatype": datatype, "shape": [count], "parameters": {"binary_data_size": size}}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
    lengths = f"Content-Length: {len(text) + size}\r\nInference-Header-Content-Length: {len(text)}"
    return f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n{text}".encode()


class Siege:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.counts: Counter[str] = Counter()
        self.busy_request = request_head("busy", "x", "FP32", 1 << 16, 4 << 16) + bytes(4 << 16)
        self.peak_memory = 0

    async def connect(self, address: str = "") -> Stream:
        host, port = (address or self.daemon.address).split(":")
        return await asyncio.open_connection(host, int(port))

    async def ask(self, request: bytes) -> tuple[int, bytes]:
        """On a new connection. The status is 0 if that fails."""
        try:
            reader, writer = await self.connect()
            with contextlib.closing(writer):
                writer.write(request)
                words = (await reader.readuntil(b"\r\n\r\n")).split()
                size = int(words[words.index(b"Content-Length:") + 1])
                return int(words[1]), await reader.readexactly(size)
        except (OSError, asyncio.IncompleteReadError):
            return 0, b""

    async def behave(self) -> None:
        """Its requests take turns at 64 bytes and 1 MiB, and at HTTP and gRPC."""
        async with grpc.aio.insecure_channel(self.daemon.grpc_address) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            for number in range(1 << 30):
                x = np.full(16 if number % 2 else 1 << 18, number, np.float32)
                if number % 4 < 2:
                    _, body = await self.ask(
                        request_head("good", "x", "FP32", x.size, x.nbytes) + x.tobytes()
                    )
                else:
                    message = service_pb2.ModelInferRequest(
                        model_name="good", raw_input_contents=[x.tobytes()]
                    )
                    message.inputs.add(name="x", datatype="FP32", shape=x.shape)
                    try:
                        body = (await stub.ModelInfer(message)).raw_output_contents[0]
                    except grpc.RpcError as error:
                        body = str(error).encode()
                is_right = body.endswith((-x).tobytes())
                self.counts["answered" if is_right else "lost"] += 1
                if not is_right:
                    print(f"Request {number} got {body[:300]!r}")
                await asyncio.sleep(0.02)

    async def probe(self) -> None:
        while True:
            for path in ("/v2/health/live", "/v2/health/ready", "/metrics"):
                asked = self.ask(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                status = 0
                with contextlib.suppress(TimeoutError):
                    status, _ = await asyncio.wait_for(asked, 2)  # as the exported pods' probes wait
                self.counts["probes" if status == 200 else "failed probes"] += 1
            self.peak_memory = max(self.peak_memory, self.daemon.proportional_bytes())
            await asyncio.sleep(0.2)

    async def stall(self, head: bytes, megabytes: int) -> None:
        """Sends, and neither goes on nor reads. It starts again every few seconds."""
        while True:
            with contextlib.suppress(OSError, TimeoutError):
                _, writer = await self.connect()
                with contextlib.closing(writer):
                    writer.write(head)
                    for _ in range(megabytes):
                        writer.write(bytes(MIB))
                        await writer.drain()
                    self.counts["stalls"] += 1
                    await asyncio.sleep(8)
            await asyncio.sleep(1)

    async def idle(self) -> None:
        with contextlib.ExitStack() as held:
            for number in range(IDLE_CONNECTIONS):
                address = self.daemon.grpc_address if number % 4 == 0 else self.daemon.address
                host, port = address.split(":")
                held.enter_context(socket.create_connection((host, int(port))))
                self.counts["idle"] += 1
                if number % 10 == 0:
                    await asyncio.sleep(0)
            await asyncio.Future()

    async def capacity(self) -> float:
        began, count = time.monotonic(), 0
        while time.monotonic() < began + 2:
            count += len(await asyncio.gather(*(self.ask(self.busy_request) for _ in range(8))))
        return count / (time.monotonic() - began)

    async def overload(self, rate: float) -> None:
        async def one() -> None:
            self.counts[f"busy {(await self.ask(self.busy_request))[0]}"] += 1

        began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for number in range(1 << 30):
                group.create_task(one())
                if (early := began + number / rate - time.monotonic()) > 0 or number % 20 == 0:
                    await asyncio.sleep(early)


async def besiege(folder: Path, seconds: float) -> bool:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Daemon("--config", write_models(folder)) as daemon:
        siege, at_rest = Siege(daemon), daemon.proportional_bytes()
        capacity = await siege.capacity()
        upload = request_head("good", "x", "FP32", 32 * MIB, 128 * MIB)
        unread = request_head("large", "n", "INT64", 1, 8) + struct.pack("q", REPLY // 4)
        work: list[Coroutine[Any, Any, None]] = [siege.behave(), siege.probe(), siege.idle()]
        work += [siege.stall(upload, megabytes) for megabytes in (0, 127) * 8]
        work += [siege.stall(unread, 0) for _ in range(24)]
        tasks = [asyncio.create_task(each) for each in (*work, siege.overload(10 * capacity))]
        ended, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    counts, grown = siege.counts, siege.peak_memory - at_rest
    offered = sum(count for name, count in counts.items() if name.startswith("busy")) / seconds
    print(f"{seconds:g} s beside {counts['stalls']} stalled transfers, {counts['idle']} idle connections,")
    print(f"and {offered:.0f} requests/s to a model that can take {capacity:.0f}:")
    checks = {
        f"{counts['answered']} right answers, {counts['lost']} lost": counts["answered"]
        > counts["lost"]
        == 0,
        f"{counts['probes']} probes, {counts['failed probes']} failed": counts["failed probes"] == 0,
        f"memory grew {grown / MIB:.0f} MiB, ceiling {CEILING / MIB:.0f} MiB": grown <= CEILING,
    }
    for text, holds in checks.items():
        verdict(holds, text)
    return all(checks.values())
