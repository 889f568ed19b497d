"""Runs the built program."""

import glob
import json
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Self

ROOT = Path(__file__).resolve().parents[2]
SLUICE = ROOT / os.environ.get("SLUICE", "build/bin/sluice")


def sluice_json(*arguments: object) -> Any:
    """The result of a command that must succeed. Its warnings and errors pass through."""
    command = [str(SLUICE), *map(str, arguments), "--json", "--quiet"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def read_while_alive(file: Path) -> str:
    """A file in /proc, or nothing if its thread or process has just ended."""
    try:
        return file.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def list_while_alive(pattern: Path) -> list[Path]:
    """Files in /proc. Unlike Path.glob, it does not fail when their process ends meanwhile."""
    return list(map(Path, glob.glob(str(pattern))))  # noqa: PTH207


class Server:
    """A process that serves the protocol on loopback."""

    process: subprocess.Popen[bytes]
    address: str
    grpc_address: str

    def processes(self) -> list[Path]:
        """Its own folder in /proc, and then those of its workers and their children."""
        found = [Path(f"/proc/{self.process.pid}")]
        for process in found:
            children = " ".join(
                read_while_alive(file) for file in list_while_alive(process / "task/*/children")
            )
            found += [process.with_name(pid) for pid in children.split()]
        return found

    def threads(self) -> list[Path]:
        return [thread for process in self.processes() for thread in list_while_alive(process / "task/*")]

    def cpu_seconds(self) -> float:
        texts = [read_while_alive(thread / "schedstat") for thread in self.threads()]
        return sum(int(text.split()[0]) for text in texts if text) / 1e9

    def descriptors(self) -> list[Path]:
        return [
            descriptor for process in self.processes() for descriptor in list_while_alive(process / "fd/*")
        ]

    def summed_bytes(self, file: str, key: str) -> int:
        texts = [read_while_alive(process / file).split() for process in self.processes()]
        return sum(int(words[words.index(key) + 1]) * 1024 for words in texts if key in words)

    def memory_bytes(self) -> int:
        return self.summed_bytes("status", "VmRSS:")

    def peak_memory_bytes(self) -> int:
        """A page that processes share counts in each."""
        return self.summed_bytes("status", "VmHWM:")

    def proportional_bytes(self) -> int:
        """The summed PSS, in which a shared page counts once."""
        return self.summed_bytes("smaps_rollup", "Pss:")


class Daemon(Server):
    """`sluice serve` on free loopback ports. Leaving the `with` block stops it, and checks its exit code."""

    def __init__(
        self,
        *arguments: object,
        log: IO[str] | None = None,
        http: str = "127.0.0.1:0",
        grpc: str | None = "127.0.0.1:0",
        launcher: Sequence[str] = (),
        program: Path = SLUICE,
    ) -> None:
        self.exit_code = 0
        addresses = ["--http", http, *(["--grpc", grpc] if grpc else [])]
        command = [*launcher, str(program), "serve", *map(str, arguments), *addresses, "--json", "--quiet"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log)
        assert self.process.stdout is not None
        with self.process.stdout:
            announcement = self.process.stdout.readline()
        if not announcement:
            raise subprocess.CalledProcessError(self.process.wait(), command)
        self.address = json.loads(announcement)["http"]
        self.grpc_address = json.loads(announcement)["grpc"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGTERM)
        try:
            if (code := self.process.wait(timeout=60)) != self.exit_code:
                raise subprocess.CalledProcessError(code, self.process.args)
        finally:
            self.process.kill()

    def kill(self) -> None:
        self.exit_code = -signal.SIGKILL
        self.process.kill()
        self.process.wait()
