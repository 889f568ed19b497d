"""Compiles the named fixtures into a folder, each only if it is missing or its recipe has changed."""

import argparse
import hashlib
import inspect
import os
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import tvm
from sluice_tvm import (
    cuda,
    gpu_models,
    kit_models,
    micro,
    model,
    networks,
    odd_graphs,
    packaging,
    pipelines,
    wasm,
)

MODELS = networks.NETWORKS | odd_graphs.ODD_GRAPHS
OTHERS: dict[str, Callable[[Path], None]] = gpu_models.GPU_MODELS | {
    "barrier": odd_graphs.save_barrier,
    "kit_resnet18": kit_models.save_for_gpu,
    "kit_resnet18_mixed": kit_models.save_mixed,
    "forms": packaging.save_forms,
    "refused": packaging.save_refused,
    "fuzz_seeds": packaging.save_fuzz_seeds,
    "wasm": wasm.save_wasm_builds,
    "wasm_resnet18": wasm.save_resnet18,
    "micro": micro.save_archives,
    "three_stage": pipelines.save_three_stage,
    "pipeline_runtime": pipelines.save_pipeline_runtime,
}


def recipe_of(name: str) -> str:
    parts: list[Any] = [model, (MODELS | OTHERS)[name]]
    if name in gpu_models.GPU_MODELS:
        parts = [model, cuda, gpu_models, networks, odd_graphs, pipelines]
    elif name.startswith("kit_"):
        parts = [model, cuda, kit_models, networks]
    elif name in ("wasm", "wasm_resnet18", "micro", "fuzz_seeds"):
        parts = [model, micro, networks, odd_graphs, packaging, wasm]
    sources = [Path(inspect.getfile(part)).read_text() for part in parts]
    return hashlib.sha256("".join([tvm.__version__, model.HOST, *sources]).encode()).hexdigest()


def make(root: Path, name: str) -> None:
    began = time.monotonic()
    folder = root / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if name in MODELS:
        model.save_model(MODELS[name](), folder)
    else:
        OTHERS[name](folder)
    (folder / "recipe").write_text(recipe_of(name))
    print(f"compiled {name} in {time.monotonic() - began:.0f} s", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=[*MODELS, *OTHERS])
    arguments = parser.parse_args()
    stamps = {name: arguments.folder / name / "recipe" for name in arguments.names}
    stale = [
        name for name, stamp in stamps.items() if not stamp.exists() or stamp.read_text() != recipe_of(name)
    ]
    with ProcessPoolExecutor(min(4, len(os.sched_getaffinity(0))), get_context("fork")) as pool:
        list(pool.map(partial(make, arguments.folder.resolve()), stale))


if __name__ == "__main__":
    main()
