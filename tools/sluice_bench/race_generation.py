"""SmolLM2-135M over two hosts of one core each, and in one process, beside llama.cpp and ONNX Runtime."""

import json
import os
import re
import socket
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sluice_bench.race import FOLDER, MIB, Race, Result, spread, verdict
from sluice_tools.program import ROOT, Daemon, sluice_json
from sluice_tools.remote import move_stages
from sluice_tools.triton_server import free_ports

FORMATS = {"smollm2_fp32": ("smollm2-genai", "F32"), "smollm2_int4": ("smollm2-genai-int4", "Q4_0")}
PROMPT, LONG_PROMPT, STEPS = 128, 1024, 48
PEER_ENVIRONMENT = ROOT / "build/export-env"
MEMORY_ALLOWANCE = 150 * MIB

MANY, MANY_AS_TEXT, LIMIT, LLAMA_MANY = (
    "16 on two hosts",
    "16 on two hosts, streamed as text",
    "the limit: twice 8 on one thread",
    "16 on llama.cpp's two hosts",
)
ONE, THREAD_ONE, LLAMA_ONE = "1 on two hosts", "1 on one thread", "1 on llama.cpp's two hosts"
READING, THREAD_READING, LLAMA_READING = (
    "a prompt on two hosts",
    "a prompt on one thread",
    "a prompt on llama.cpp's two hosts",
)
WHOLE, GENAI = "16 in one process", "16 in GenAI"


def ask(daemon: Daemon, path: str) -> Any:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{daemon.address}{path}"
    ) as reply:
        return json.load(reply)


def figures_of(daemon: Daemon) -> Any:
    return ask(daemon, "/sluice/status")["models"][0]["generation"]


def send(daemon: Daemon, seed: int, length: int, **options: object) -> socket.socket:
    prompt = np.random.default_rng(seed).integers(10, 1000, length).tolist()
    body = json.dumps({"model": "m", "prompt": prompt, "temperature": 0, "ignore_eos": True} | options)
    host, _, port = daemon.address.rpartition(":")
    connection = socket.create_connection((host, int(port)))
    connection.sendall(f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def wait_until(daemon: Daemon, holds: Callable[[Any], bool]) -> tuple[float, Any]:
    while not holds(figures := figures_of(daemon)):
        time.sleep(0.25)
    return time.perf_counter(), figures


class GenerationRace(Race):
    def __init__(self, name: str, cpus: list[int], llama: Path | None) -> None:
        export, self.quantisation = FORMATS[name]
        self.model, self.llama = ROOT / "build/models" / export, llama
        self.gguf = FOLDER / f"smollm2-{self.quantisation}.gguf"
        self.ways: dict[str, Callable[[], float]] = {
            MANY: lambda: self.decode(self.front, 16),
            MANY_AS_TEXT: lambda: self.decode(self.front, 16, stream=True),
            LIMIT: lambda: 2 * self.time_library("onnxruntime", 8, PROMPT, STEPS),
            ONE: lambda: self.decode(self.front, 1),
            THREAD_ONE: partial(self.time_library, "onnxruntime", 1, PROMPT, STEPS),
            READING: self.read_prompt,
            THREAD_READING: partial(self.time_library, "onnxruntime", 1, LONG_PROMPT, 0),
            WHOLE: lambda: self.decode(self.whole, 16),
            GENAI: partial(self.time_library, "genai", 16, PROMPT, STEPS),
        }
        if llama:
            self.ways |= {
                LLAMA_MANY: partial(self.time_llama, llama, 16, PROMPT, STEPS),
                LLAMA_ONE: partial(self.time_llama, llama, 1, PROMPT, STEPS),
                LLAMA_READING: partial(self.time_llama, llama, 1, LONG_PROMPT, 0),
            }
        super().__init__(name, cpus, list(self.ways))
        self.excess_bytes: list[int] = []

    def set_up(self) -> None:
        bundle = FOLDER / self.name
        self.plan = sluice_json("partition", self.model, "--stages=2", "-o", bundle)
        ports = dict(zip(("stage0", "stage1"), free_ports(2), strict=True))
        move_stages(bundle, {stage: f"grpc://127.0.0.1:{port}" for stage, port in ports.items()})
        self.hosts = [
            self.running.enter_context(
                Daemon(
                    bundle, f"--stage={stage}", grpc=f"127.0.0.1:{port}", launcher=["taskset", "-c", str(cpu)]
                )
            )
            for (stage, port), cpu in zip(ports.items(), self.cpus, strict=True)
        ]
        self.front = self.running.enter_context(Daemon(bundle, "--name=m"))
        self.whole = self.running.enter_context(Daemon(self.model, "--name=m"))
        if self.llama:
            self.set_up_llama(self.llama)

    def set_up_llama(self, llama: Path) -> None:
        plain = FOLDER / "smollm2-F32.gguf"
        if not plain.exists():
            self.run_library("gguf", plain)
        if not self.gguf.exists():
            subprocess.run(
                [llama / "llama-quantize", plain, self.gguf, self.quantisation],
                check=True,
                capture_output=True,
            )
        self.llama_hosts = []
        for cpu, port in zip(self.cpus, free_ports(2), strict=True):
            command = [
                "taskset",
                "-c",
                str(cpu),
                f"{llama}/rpc-server",
                *f"-H 127.0.0.1 -p {port} -t 1".split(),
            ]
            server = self.running.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            self.running.callback(server.terminate)
            self.llama_hosts.append(f"127.0.0.1:{port}")

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        return {"throughput": self.ways[contender]()}

    def decode(self, daemon: Daemon, sequences: int, stream: bool = False) -> float:
        """From when every sequence has read its prompt. The clients then hang up."""
        before = figures_of(daemon)
        with ExitStack() as clients:
            for seed in range(sequences):
                clients.enter_context(send(daemon, seed, PROMPT, max_tokens=2000, stream=stream))
            has_read = before["prompt_tokens"] + sequences * PROMPT
            _, reading = wait_until(daemon, lambda now: now["prompt_tokens"] >= has_read)
            began, first = wait_until(
                daemon, lambda now: now["generated_tokens"] >= reading["generated_tokens"] + 4 * sequences
            )
            ended, last = wait_until(
                daemon, lambda now: now["generated_tokens"] >= first["generated_tokens"] + sequences * STEPS
            )
            if daemon is self.front and sequences > 1:
                self.note_memory(last["cache_bytes"])
        assert wait_until(daemon, lambda now: now["sequences"] == 0)[1]["rebuilds"] == before["rebuilds"]
        return float(last["generated_tokens"] - first["generated_tokens"]) / (ended - began)

    def note_memory(self, cache_bytes: int) -> None:
        states = sum(len(stage["state"]) for stage in self.plan["stages"])
        for host, stage in zip(self.hosts, self.plan["stages"], strict=True):
            own = stage["weight_bytes"] + cache_bytes * len(stage["state"]) // states
            self.excess_bytes.append(host.proportional_bytes() - own)

    def read_prompt(self) -> float:
        began = time.perf_counter()
        with send(self.front, 0, LONG_PROMPT, max_tokens=1) as connection, connection.makefile("rb") as reply:
            assert b" 200 " in reply.readline()
            return LONG_PROMPT / (time.perf_counter() - began)

    @staticmethod
    def run_library(*arguments: object) -> bytes:
        command = [f"{PEER_ENVIRONMENT}/bin/python", "-m", "sluice_bench.decoder_peers", *map(str, arguments)]
        libraries = {"LD_LIBRARY_PATH": str(PEER_ENVIRONMENT / "lib"), "ORT_DISABLE_TELEMETRY": "1"}
        return subprocess.check_output(command, env=os.environ | libraries)

    def time_library(self, peer: str, *sizes: int) -> float:
        return float(json.loads(self.run_library(peer, self.model, *sizes))["throughput"])

    def time_llama(self, llama: Path, rows: int, prompt: int, steps: int) -> float:
        flags = (
            f"-ngl 99 -t 1 -c {rows * (prompt + steps) + 256} -npp {prompt} -ntg {max(steps, 1)} -npl {rows}"
        )
        hosts = ",".join(self.llama_hosts)
        command = [f"{llama}/llama-batched-bench", "-m", str(self.gguf), "--rpc", hosts, *flags.split()]
        finished = subprocess.run(
            [*command, "--output-format", "jsonl"], check=True, capture_output=True, text=True
        )
        self.llama_version = re.findall(r"build: (\d+)", finished.stderr)[0]
        return float(
            json.loads(re.findall(r"\{.*\}", finished.stdout)[-1])["speed_tg" if steps else "speed_pp"]
        )

    def report(self) -> None:
        print(f"\n{self.name:46}{'tokens/s':>10}{'best':>10}")
        for contender in self.contenders:
            rates = self.rates(contender)
            print(f"  {contender:44}{statistics.median(rates):10.1f}{max(rates):10.1f}")
        self.judge(MANY, LIMIT, 0.85)
        self.judge(ONE, THREAD_ONE, 0.92)
        self.judge(READING, THREAD_READING, 1.6)
        self.judge(WHOLE, GENAI, 0.95)
        excess = max(self.excess_bytes)
        verdict(
            excess <= MEMORY_ALLOWANCE,
            f"a host holds its weights and cache, and {excess / MIB:+.0f} MiB, target 150",
        )
        if not self.llama:
            print("  SKIPPED: set LLAMA_CPP to the folder of a build of llama.cpp with RPC")
            return
        self.judge(READING, LLAMA_READING, 1)
        for own, peer in ((MANY, LLAMA_MANY), (ONE, LLAMA_ONE)):
            print(f"          {own}: {spread(self.ratios(own, peer))} x llama.cpp b{self.llama_version}")
