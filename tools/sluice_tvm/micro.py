"""Model Library Format archives. TVM v0.19 still generates their code, but has lost the exporter."""

import io
import json
import math
import re
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from tvm.relay.backend import Executor, Runtime

import tvm
from sluice_tvm import networks
from sluice_tvm.model import HOST, Model, save_model, seeded
from tvm import relay

CRT = Runtime("crt", {"system-lib": True})
CORTEX_M4 = "llvm -keys=cpu -mtriple=armv7em-none-eabi -mcpu=cortex-m4"
KINDS = {
    "graph_c": ("c", Executor("graph"), CRT),
    "graph_llvm": (HOST, Executor("graph"), Runtime("cpp")),
    "aot_c": ("c", Executor("aot", {"unpacked-api": True, "interface-api": "c"}), Runtime("crt")),
    "aot_packed_c": ("c", Executor("aot"), CRT),
    "aot_unpacked_c": ("c", Executor("aot", {"unpacked-api": True}), Runtime("crt")),
    "aot_llvm": (HOST, Executor("aot"), Runtime("cpp")),
    "cortex_m4": (CORTEX_M4, Executor("graph"), CRT),
}


def build(model: Model, kind: str, name: str = "default") -> Any:
    target, executor, runtime = KINDS[kind]
    config = {"tir.disable_vectorize": target == "c"}
    return model.build(target, config, executor=executor, runtime=runtime, mod_name=name)


def describe_tensors(built: Any) -> dict[str, Any]:
    def describe(kind: Any) -> dict[str, Any]:
        return {"dtype": kind.dtype, "size": math.prod(kind.concrete_shape) * np.dtype(kind.dtype).itemsize}

    (main,) = built.function_metadata["__tvm_main__"].relay_primfuncs.values()
    results = getattr(main.ret_type, "fields", [main.ret_type])
    outputs = dict(zip(map(str, built.executor_codegen_metadata.outputs), results, strict=True))
    return {
        "inputs": {variable.name_hint: describe(variable.checked_type) for variable in main.params},
        "outputs": {name: describe(kind) for name, kind in outputs.items()},
    }


def header_of(name: str, tensors: dict[str, Any]) -> str:
    sizes = [
        {re.sub(r"\W", "_", key): tensor["size"] for key, tensor in tensors[side].items()}
        for side in ("inputs", "outputs")
    ]
    create = tvm.get_global_func("runtime.InterfaceCCreate")
    return str(create(name, list(sizes[0]), list(sizes[1]), [], {}, [], 0, *sizes).get_source())


def members_of(*builds: Any) -> dict[str, bytes]:
    """The files of an archive of version 7."""
    members, modules = {}, {}
    for built in builds:
        name, is_graph = built.libmod_name, hasattr(built, "graph_json")
        tensors = {} if is_graph else describe_tensors(built)
        modules[name] = {
            "model_name": name,
            "executors": ["graph" if is_graph else "aot"],
            "style": "full-model",
            "target": [str(target) for target in built.target],
            "memory": {"functions": {"main": [tensors]}},
        }
        members[f"src/{name}.relay"] = str(built.ir_mod).encode()
        members[f"parameters/{name}.params"] = bytes(tvm.runtime.save_param_dict(built.get_params()))
        if is_graph:
            members[f"executor-config/graph/{name}.graph"] = built.get_graph_json().encode()
        elif "interface-api" in built.executor:
            members[f"codegen/host/include/tvmgen_{name}.h"] = header_of(name, tensors).encode()
        for number, code in enumerate(built.get_lib()._collect_dso_modules()):
            place, suffix = ("src", ".c") if code.type_key == "c" else ("lib", ".o")
            with tempfile.NamedTemporaryFile(suffix=suffix) as file:
                code.save(file.name)
                members[f"codegen/host/{place}/{name}_lib{number}{suffix}"] = file.read()
    return members | {
        "metadata.json": json.dumps({"version": 7, "modules": modules}, sort_keys=True).encode()
    }


def pack(file: Path, *builds: Any) -> None:
    with tarfile.open(file, "w") as archive:
        for name, contents in members_of(*builds).items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))


def several_tensors() -> Model:
    """Its inputs are not in the order of their names, which are no identifiers. It has eleven outputs."""
    z, a = relay.var("z:0", shape=(2, 3)), relay.var("a.b", shape=(2, 3))
    count = relay.var("_n", shape=(), dtype="int32")
    outputs = [z * relay.const(float(i)) - a * relay.var(f"w{i}", shape=(3,)) for i in range(10)]
    return seeded(relay.Tuple([*outputs, count + relay.const(1)]), "z:0", "a.b", "_n")


def distinct() -> Model:
    """`unique` writes only part of its output. One such tensor is on the stack, and one is larger."""
    small, large = (
        relay.var(name, shape=(size,), dtype="int32") for name, size in (("small", 8), ("large", 512))
    )
    outputs = [relay.unique(x, is_sorted=False)[0] + relay.const(1) for x in (small, large)]
    return seeded(relay.Tuple([*outputs, relay.unique(-small)[0]]), "small", "large")


def save_archives(folder: Path) -> None:
    """A folder for each model, with the native build's answers."""
    aot = ("aot_c", "aot_packed_c", "aot_llvm")
    for make, kinds in [
        (networks.residual, ("graph_c", "graph_llvm", *aot)),
        (networks.pooling, ("graph_c", "graph_llvm", *aot)),
        (several_tensors, (*aot, "aot_unpacked_c")),
        (distinct, ("aot_c", "aot_llvm")),
    ]:
        save_model(make(), folder / make.__name__)
        for kind in kinds:
            pack(folder / make.__name__ / f"{kind}.tar", build(make(), kind))
    pack(folder / "cortex_m4.tar", build(networks.pooling(), "cortex_m4"))
    pack(
        folder / "two_models.tar",
        build(networks.residual(), "graph_c", "first"),
        build(networks.pooling(), "aot_c", "second"),
    )
