"""Pipelines that TVM itself exports, and the runtime that runs them."""

import os
import subprocess
from pathlib import Path
from typing import Any

from tvm.contrib import pipeline_executor_build

import tvm
from sluice_tvm.model import HOST
from tvm import relay


def stage(*outputs: Any) -> Any:
    body = outputs[0] if len(outputs) == 1 else relay.Tuple(outputs)
    inputs = sorted(relay.analysis.free_vars(body), key=lambda variable: variable.name_hint)
    return tvm.IRModule.from_expr(relay.Function(inputs, body))


def filled(value: float) -> Any:
    return relay.const([[float(value)] * 3] * 3, "float32")


def matrix(name: str, rows: int = 3) -> Any:
    return relay.var(name, shape=(rows, 3))


def export(first: Any, second: Any, third: Any, folder: Path) -> None:
    """The wiring of configs/three-stage."""
    config = pipeline_executor_build.PipelineConfig()
    for module in (first, second, third):
        config[module].target = HOST
        config[module].dev = tvm.cpu(0)
    config[second].cpu_affinity = str(min(os.sched_getaffinity(0)))
    config["param_group"]["offsets"].connect(config[second]["param"])
    config["input"]["data_0"].connect(config[first]["input"]["data_0"])
    config["input"]["data_1"].connect(config[second]["input"]["data_1"])
    config[first]["output"][0].connect(config[second]["input"]["data_0"])
    config[first]["output"][1].connect(config[third]["input"]["data_1"])
    config[second]["output"][0].connect(config[third]["input"]["data_0"])
    config[third]["output"][0].connect(config["output"]["0"])
    with tvm.transform.PassContext(opt_level=3):
        built = pipeline_executor_build.build(config)
    folder.mkdir()
    built.export_library(str(folder))


def first_stage() -> Any:
    x = matrix("data_0")
    return stage(x + filled(1), x - filled(2), x * filled(3))


def save_three_stage(folder: Path) -> None:
    export(
        first_stage(),
        stage(matrix("data_0") + filled(2) + matrix("data_1") + filled(3)),
        stage(matrix("data_0") * filled(3) + matrix("data_1")),
        folder / "plain",
    )

    # The same sums, on tensors that are joined before each hop and split after it.
    x = matrix("data_0")
    joined = relay.concatenate([x + filled(1), x * filled(3)], 0)
    plus_one, tripled = relay.split(matrix("data_0", 6), 2)
    total, _ = relay.split(matrix("data_0", 6), 2)
    export(
        stage(joined, x - filled(2)),
        stage(relay.concatenate([plus_one + filled(2) + matrix("data_1") + filled(3), tripled], 0)),
        stage(total * filled(3) + matrix("data_1")),
        folder / "joined",
    )


def save_pipeline_runtime(folder: Path) -> None:
    """This build of TVM leaves the pipeline executor out, but carries its source."""
    root = Path(tvm.__file__).parent
    unshipped = folder / "tvm/relay/expr.h"  # included only for the runtime's containers
    unshipped.parent.mkdir(parents=True)
    unshipped.write_text("#include <tvm/runtime/container/array.h>\n")
    includes = [
        folder,
        root / "include",
        root / "3rdparty/dlpack/include",
        root / "3rdparty/dmlc-core/include",
    ]
    command = [
        os.environ.get("CXX", "c++"),
        *[
            "-std=c++17",
            "-O2",
            "-w",
            "-shared",
            "-fPIC",
            "-DDMLC_USE_LOGGING_LIBRARY=<tvm/runtime/logging.h>",
        ],
        *[f"-I{include}" for include in includes],
        *map(str, sorted((root / "src/runtime/pipeline").glob("*.cc"))),
        *["-o", str(folder / "pipeline_runtime.so")],
    ]
    subprocess.run(command, check=True)
