"""`make demo`: cuts a ResNet-18, serves it, and checks and times the answers."""

import subprocess
import time

import numpy as np

from sluice_tools import seeded
from sluice_tools.client import Reference, Tensors, assert_same, infer_all
from sluice_tools.program import ROOT, SLUICE, Daemon, sluice_json

FOLDER = ROOT / "build/demo"
REQUESTS = 200
MOST_STAGES = 4


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(*arguments: str) -> None:
    heading("sluice " + " ".join(arguments))
    subprocess.run([SLUICE, *arguments], cwd=FOLDER, check=True)


def main() -> None:
    heading("Generating a ResNet-18 with seeded weights")
    model = seeded.generate("resnet18", FOLDER)
    cpus = sluice_json("devices")["usable_cpus"][:MOST_STAGES]
    stages = max(2, len(cpus))
    devices = [f"--device=cpu:{cpu}" for cpu in cpus]
    show("partition", model.name, "--stages", str(stages), *devices, "-o", "bundle")

    random = np.random.default_rng(0)
    requests: list[Tensors] = [
        {"image": random.random((1, 3, 224, 224), np.float32)} for _ in range(REQUESTS)
    ]
    heading(f"Streaming {REQUESTS} images through `sluice serve bundle` with tritonclient")
    with Daemon(FOLDER / "bundle", "--name", "resnet18") as daemon:
        infer_all(daemon.address, "resnet18", requests[:8])
        begin = time.perf_counter()
        answers = infer_all(daemon.address, "resnet18", requests, connections=2 * stages)
        served_rate = REQUESTS / (time.perf_counter() - begin)

    heading("Running the same images through the uncut model in ONNX Runtime")
    reference = Reference(model)
    reference(requests[0])
    begin = time.perf_counter()
    expected = [reference(request) for request in requests]
    plain_rate = REQUESTS / (time.perf_counter() - begin)
    difference = max(map(assert_same, answers, expected))

    show("profile", "bundle", "--quiet")
    heading("Result")
    print(
        f"All {REQUESTS} answers match the uncut model; the largest relative difference is {difference:.2g}."
    )
    print(f"Uncut, one thread, no network: {plain_rate:.1f} images/s")
    print(f"{stages} stages on {len(cpus)} cores, over HTTP: {served_rate:.1f} images/s")
    print(f"Speed-up: {served_rate / plain_rate:.2f}x")


if __name__ == "__main__":
    main()
