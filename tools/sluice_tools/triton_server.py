"""NVIDIA's `tritonserver`, from an environment that has its PyTriton package."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from sluice_tools.program import Server

START_SECONDS = 120


def triton_home(environment: Path) -> Path:
    return environment / "lib/python3.12/site-packages/pytriton/tritonserver"


def add_python_backend(environment: Path, folder: Path) -> None:
    backends = shutil.copytree(triton_home(environment) / "backends", folder / "backends")
    stub = triton_home(environment) / "python_backend_stubs/3.12/triton_python_backend_stub"
    shutil.copy(stub, backends / "python")


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Triton(Server):
    """Serves `folder`/models with `folder`/backends, on `host` alone. Leaving the `with` block stops it."""

    def __init__(
        self,
        environment: Path,
        folder: Path,
        *flags: str,
        host: str = "127.0.0.1",
        launcher: Sequence[str] = (),
    ) -> None:
        home, log = triton_home(environment), folder / "triton.log"
        http, grpc = free_ports(2)
        self.address, self.grpc_address = f"{host}:{http}", f"{host}:{grpc}"
        command = [
            *launcher,
            str(home / "bin/tritonserver"),
            *[f"--model-repository={folder}/models", f"--backend-directory={folder}/backends"],
            *[
                f"--http-address={host}",
                f"--http-port={http}",
                f"--grpc-address={host}",
                f"--grpc-port={grpc}",
            ],
            *["--allow-metrics=false", "--pinned-memory-pool-byte-size=0", *flags],
        ]
        libraries = f"{environment}/lib:{home.parents[1]}/nvidia_pytriton.libs"
        variables = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": libraries, "PYTHONHOME": str(environment)}

        with log.open("w") as output:
            self.process = subprocess.Popen(command, env=variables, stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS
        while not is_listening(host, http):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(f"Triton did not start:\n{log.read_text()}")
            time.sleep(0.05)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()
