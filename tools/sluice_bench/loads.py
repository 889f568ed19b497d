"""Load on a server, by wrk over HTTP and by perf_analyzer over gRPC, and checks of its answers."""

import json
import math
import resource
import statistics
import subprocess
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import tritonclient.grpc
import tritonclient.http

from sluice_bench.race import FOLDER, PEERS, Result
from sluice_tools.client import Tensors, assert_same, triton_inputs
from sluice_tools.perf_analyzer import perf_analyzer
from sluice_tools.program import Server
from sluice_tools.three_stage import example_answer

JSON_LENGTH = "Inference-Header-Content-Length"

Encoding = Literal["json", "binary", "grpc"]


@dataclass
class Call:
    model: str
    request: Tensors
    answer: Tensors


def check_at_once(server: Server, calls: list[Call], encoding: Encoding, in_flight: int) -> None:
    """A timed load repeats one request, so it would not show an answer that went to the wrong client."""
    protocol = tritonclient.grpc if encoding == "grpc" else tritonclient.http
    address = server.grpc_address if encoding == "grpc" else server.address

    def check_share(first: int) -> None:
        with protocol.InferenceServerClient(address) as client:
            for call in calls[first::in_flight]:
                inputs = triton_inputs(call.request, binary=encoding != "json", protocol=protocol)
                as_text = [protocol.InferRequestedOutput(n, False) for n in call.answer if encoding == "json"]
                result = client.infer(call.model, inputs, outputs=as_text or None)
                assert_same({name: result.as_numpy(name) for name in call.answer}, call.answer)

    with ThreadPoolExecutor(in_flight) as pool:
        list(pool.map(check_share, range(in_flight)))


def encode(call: Call, binary: bool) -> tuple[bytes, int]:
    body, json_length = tritonclient.http.InferenceServerClient.generate_request_body(
        triton_inputs(call.request, binary=binary),
        [tritonclient.http.InferRequestedOutput(name, binary) for name in call.answer],
    )
    return body, json_length or 0


class HttpLoad:
    """Every status is checked. Every response of a `heavy` model is timed, and compared with the first
    unless `others` take turns with `call`."""

    def __init__(
        self, call: Call, connections: int, *, binary: bool, heavy: bool, others: Sequence[Call] = ()
    ) -> None:
        self.call, self.connections, self.heavy = call, connections, heavy
        self.bodies = [encode(each, binary) for each in (call, *others)]
        self.body, self.json_length = self.bodies[0]
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def checked_response(self, url: str) -> bytes:
        headers = {JSON_LENGTH: str(self.json_length)} if self.json_length else {}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, self.body, headers)) as response:
            body: bytes = response.read()
            length = int(response.headers.get(JSON_LENGTH, len(body)))
        result = tritonclient.http.InferenceServerClient.parse_response_body(body, header_length=length)
        assert_same({name: result.as_numpy(name) for name in self.call.answer}, self.call.answer)
        return body

    def measure(self, server: Server, seconds: float) -> Result:
        url = f"http://{server.address}/v2/models/{self.call.model}/infer"
        answer = FOLDER / "answer.bin"
        answer.write_bytes(self.checked_response(url))
        requests: list[object] = []
        for number, (body, json_length) in enumerate(self.bodies):
            (request := FOLDER / f"request-{number}.bin").write_bytes(body)
            requests += [request, json_length]
        flags = ["--threads=1", f"--connections={self.connections}", "--timeout=30s"]
        flags += [f"--duration={math.ceil(seconds * (2 if self.heavy else 1))}s"]
        flags += [f"--script={Path(__file__).with_name('wrk.lua')}"]
        command = [PEERS / "bin/wrk", *flags, url, "--", answer if self.heavy else "", *requests]
        printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
        result: Result = json.loads(printed.splitlines()[-1])
        assert result["failed"] == 0, f"{url}: {result['failed']} requests failed or got another answer"
        self.checked_response(url)  # which also waits for what wrk left behind
        if self.heavy:  # a plain count would lose the requests under way at both ends
            ends = result["ends"][self.connections :]
            result["throughput"] = 1 / statistics.linear_regression(range(len(ends)), ends).slope
        return result | {"peak_memory_bytes": server.peak_memory_bytes()}


@dataclass
class GrpcLoad:
    call: Call
    in_flight: int
    heavy: bool

    def measure(self, server: Server, seconds: float) -> Result:
        window_ms = round(seconds * (1000 if self.heavy else 333))  # it takes three
        report, _ = perf_analyzer(
            *["-i", "grpc", "-u", server.grpc_address, "-m", self.call.model, "--async", "--max-threads", 1],
            *["--concurrency-range", self.in_flight, "--measurement-interval", window_ms],
            *[
                f"--shape={name}:{','.join(map(str, array.shape))}"
                for name, array in self.call.request.items()
            ],
        )
        check_at_once(server, [self.call], "grpc", 1)
        return {
            "throughput": float(report["Inferences/Second"]),
            "peak_memory_bytes": server.peak_memory_bytes(),
        }


def example_call(seed: int = 0) -> Call:
    random = np.random.default_rng(seed)
    request = {name: random.random((3, 3), np.float32) for name in ("data_0", "data_1")}
    return Call("example", request, example_answer(request))
