"""Runs the built program."""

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


class Server:
    """A process that serves the protocol on loopback."""

    process: subprocess.Popen[bytes]
    address: str
    grpc_address: str

    def threads(self) -> list[Path]:
        return list(Path(f"/proc/{self.process.pid}/task").iterdir())

    def cpu_seconds(self) -> float:
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in self.threads()) / 1e9

    def descriptors(self) -> list[Path]:
        return list(Path(f"/proc/{self.process.pid}/fd").iterdir())

    def memory_bytes(self, key: str = "VmRSS:") -> int:
        words = Path(f"/proc/{self.process.pid}/status").read_text().split()
        return int(words[words.index(key) + 1]) * 1024

    def peak_memory_bytes(self) -> int:
        return self.memory_bytes("VmHWM:")

    def proportional_bytes(self) -> int:
        """The PSS of the process and its children, in which a shared page counts once."""
        children = [pid for thread in self.threads() for pid in (thread / "children").read_text().split()]
        rollups = [
            Path(f"/proc/{pid}/smaps_rollup").read_text().split() for pid in [self.process.pid, *children]
        ]
        return sum(int(words[words.index("Pss:") + 1]) * 1024 for words in rollups)


class Daemon(Server):
    """`sluice serve` on free loopback ports. Leaving the `with` block stops it, and checks its exit code."""

    def __init__(
        self,
        *arguments: object,
        log: IO[str] | None = None,
        http: str = "127.0.0.1:0",
        grpc: str | None = "127.0.0.1:0",
        exit_code: int = 0,
        launcher: Sequence[str] = (),
        program: Path = SLUICE,
    ) -> None:
        self.exit_code = exit_code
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
