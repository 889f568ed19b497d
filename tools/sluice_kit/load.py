"""A closed loop of requests whose tensors lie in system shared memory.

Only a short header crosses each socket, so one thread can ask for far more than a GPU delivers.
"""

import asyncio
import itertools
import json
import mmap
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sluice_kit.client import INFER, RefusedError, Tensors, call, describe

REGION_NUMBERS = itertools.count()


class Region:
    """Tensors side by side, in shared memory that the daemon has registered."""

    def __init__(self, address: str, tensors: Tensors) -> None:
        name = f"region{next(REGION_NUMBERS)}"
        size = sum(tensor.nbytes for tensor in tensors.values())
        # The daemon keeps it open, so its name can go at once, and a case that is killed leaves nothing.
        with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="gpu-kit-") as file:
            os.posix_fallocate(file.fileno(), 0, size)
            memory = mmap.mmap(file.fileno(), size)
            registration = {"key": f"/{Path(file.name).name}", "offset": 0, "byte_size": size}
            call(address, f"/v2/systemsharedmemory/region/{name}/register", registration)
        self.tensors: Tensors = {}
        self.places: dict[str, dict[str, Any]] = {}
        offset = 0
        for key, tensor in tensors.items():
            self.tensors[key] = np.ndarray(tensor.shape, tensor.dtype, memory, offset)
            self.tensors[key][...] = tensor
            self.places[key] = {
                "shared_memory_region": name,
                "shared_memory_offset": offset,
                "shared_memory_byte_size": tensor.nbytes,
            }
            offset += tensor.nbytes


def http_request(address: str, inputs: Region, outputs: Region) -> bytes:
    document = {
        "inputs": [describe(name, tensor, **inputs.places[name]) for name, tensor in inputs.tensors.items()],
        "outputs": [{"name": name, "parameters": place} for name, place in outputs.places.items()],
    }
    body = json.dumps(document)
    return f"POST {INFER} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def read_reply(reader: asyncio.StreamReader) -> None:
    header = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: *(\d+)", header, re.IGNORECASE)
    body = await reader.readexactly(int(length[1]) if length else 0)
    if (status := int(header.split()[1])) != 200:
        raise RefusedError(status, body)


class Pace(NamedTuple):
    rate: float  # requests a second
    busy: float  # the share of the time in which the generator ran; near 1, it is what sets the rate


class Load:
    """Clients that send the same request, each with room of its own for an answer like `answer`."""

    def __init__(self, address: str, request: Tensors, answer: Tensors, clients: int) -> None:
        self.address = address
        inputs = Region(address, request)
        blank = {name: np.zeros_like(tensor) for name, tensor in answer.items()}
        self.outputs = [Region(address, blank) for _ in range(clients)]
        self.requests = [http_request(address, inputs, outputs) for outputs in self.outputs]

    def answers(self) -> list[Tensors]:
        """Each client's latest."""
        return [region.tensors for region in self.outputs]

    def send(self, count: int) -> None:
        """At least so many requests."""
        asyncio.run(self._drive(lambda ends: len(ends) < count))

    def measure(self, seconds: float) -> Pace:
        """The clock starts at an answer, once the daemon's queues are full, and stops at one."""
        first = len(self.requests)
        began, ran_before = time.perf_counter(), time.thread_time()
        ends = asyncio.run(self._drive(lambda ends: len(ends) <= first or ends[-1] - ends[first] < seconds))
        busy = (time.thread_time() - ran_before) / (time.perf_counter() - began)
        return Pace((len(ends) - 1 - first) / (ends[-1] - ends[first]), busy)

    async def _drive(self, goes_on: Callable[[list[float]], bool]) -> list[float]:
        """Returns the time of each answer."""
        ends: list[float] = []

        async def client(request: bytes) -> None:
            reader, writer = await asyncio.open_connection(*self.address.split(":"))
            while goes_on(ends):
                writer.write(request)
                await read_reply(reader)
                ends.append(time.perf_counter())
            writer.close()

        await asyncio.gather(*map(client, self.requests))
        return ends
