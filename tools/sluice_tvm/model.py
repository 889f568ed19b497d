"""Relay models with seeded weights, compiled and saved beside TVM's own answers."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import tvm
from sluice_tvm.executors import Array, Tensors, load_files, run, save_tensors
from tvm import relay

HOST_CPU = tvm.target.codegen.llvm_get_system_cpu()
HOST = f"llvm -mcpu={HOST_CPU}"
REQUESTS = 2

for logger in ("autotvm", "strategy"):  # they warn that nothing is tuned
    logging.getLogger(logger).setLevel(logging.ERROR)


@dataclass
class Model:
    module: Any
    weights: Tensors = field(default_factory=dict)
    target: str = HOST
    needed_config: dict[str, Any] = field(default_factory=dict)

    def request(self, seed: int) -> Tensors:
        """Normal floats, and integers that are 0 or 1 for masks and segments, or else from 1 to 99."""
        random = np.random.default_rng(seed)
        request = {}
        for variable in self.module["main"].params:
            name, kind = variable.name_hint, variable.checked_type
            if name in self.weights:
                continue
            if kind.dtype.startswith("float"):
                values = random.standard_normal(kind.concrete_shape)
            else:
                binary = kind.dtype == "bool" or name in ("mask", "segments")
                values = random.integers(*((0, 2) if binary else (1, 100)), kind.concrete_shape)
            request[name] = np.asarray(values, kind.dtype)
        return request

    def build(self, target: Any = None, config: Mapping[str, Any] | None = None, **options: Any) -> Any:
        with tvm.transform.PassContext(opt_level=3, config={**self.needed_config, **(config or {})}):
            return relay.build(self.module, target=target or self.target, params=self.weights, **options)


def lively_weight(name: str, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """TVM's stock test weights let the signal die, so that every input gets one answer. These keep it."""
    if name.endswith(("gamma", "var")):
        return random.uniform(0.8, 1.2, shape)
    if len(shape) < 2:
        return random.normal(0, 0.05, shape)
    fan_in = np.prod(shape[:-1] if name.endswith("hwio") else shape[1:])
    return np.asarray(random.standard_normal(shape, np.float32) * np.sqrt(2 / fan_in))


def seeded(body: Any, *inputs: str, seed: int = 0) -> Model:
    """Every free variable that is not an input becomes a weight. A final softmax is dropped."""
    if isinstance(body, relay.Function):
        body = body.body
    if isinstance(body, relay.Call) and body.op.name == "nn.softmax":
        body = body.args[0]
    variables = sorted(
        relay.analysis.free_vars(body), key=lambda v: (*inputs, v.name_hint).index(v.name_hint)
    )
    module = relay.transform.InferType()(tvm.IRModule.from_expr(relay.Function(variables, body)))
    random = np.random.default_rng(seed)
    weights = {
        v.name_hint: lively_weight(v.name_hint, v.checked_type.concrete_shape, random).astype(
            v.checked_type.dtype
        )
        for v in module["main"].params
        if v.name_hint not in inputs
    }
    return Model(module, weights)


def save_files(built: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    built.get_lib().export_library(str(folder / "lib.so"))
    (folder / "graph.json").write_text(built.get_graph_json())
    (folder / "weights.params").write_bytes(tvm.runtime.save_param_dict(built.get_params()))


def save_answers(model: Model, answer: Callable[[Tensors], Tensors], folder: Path) -> None:
    for name in ("requests", "answers"):
        (folder / name).mkdir()
    for seed in range(REQUESTS):
        request = model.request(seed)
        save_tensors(folder / f"requests/{seed}.npz", request)
        save_tensors(folder / f"answers/{seed}.npz", answer(request))


def save_model(model: Model, folder: Path) -> Any:
    """Writes model/ with the three files, requests/, and answers/ from TVM's graph executor."""
    built = model.build()
    save_files(built, folder / "model")
    executor = load_files(folder / "model")
    save_answers(model, lambda request: run(executor, request), folder)
    return built
