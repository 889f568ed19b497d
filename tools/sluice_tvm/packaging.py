"""One small model in every form that TVM exports, and in forms that Sluice must refuse."""

from pathlib import Path
from typing import Any

import numpy as np
from tvm.driver.tvmc.model import TVMCModel
from tvm.relay.backend import Executor, Runtime

import tvm
from sluice_tvm import micro, wasm
from sluice_tvm.model import HOST, Model, save_files, save_model, seeded
from sluice_tvm.networks import dense
from sluice_tvm.odd_graphs import odd_outputs
from tvm import relax, relay, te


def small_model(seed: int = 0) -> Model:
    x = relay.var("data", shape=(2, 64))
    for name, units in (("fc1", 512), ("fc2", 32)):
        x = relay.tanh(dense(x, name, units))
    return seeded(dense(x, "fc3", 8), "data", seed=seed)


def save_forms(folder: Path) -> None:
    model = small_model()
    built = save_model(model, folder)
    np.savez(folder / "weights.npz", **{name: array.numpy() for name, array in built.get_params().items()})
    built.export_library(str(folder / "factory.so"))
    built.export_library(str(folder / "objects.tar"))
    built["remove_params"]().export_library(str(folder / "no_params.so"))
    package = TVMCModel(model.module, model.weights)
    package.export_package(built, str(folder / "module.tar"))
    package.export_package(built, str(folder / "nested.tar"), output_format="tar")

    system = model.build(runtime=Runtime("cpp", {"system-lib": True}))
    system.export_library(str(folder / "system_lib.so"))
    system.export_library(str(folder / "system_lib.tar"))
    linked = model.build(executor=Executor("graph", {"link-params": True}))
    linked.export_library(str(folder / "linked_params.so"))
    in_c = model.build("c", {"tir.disable_vectorize": True})
    in_c.export_library(str(folder / "c_target.so"))
    in_c.export_library(str(folder / "c_target.tar"))

    (folder / "retrained").mkdir()
    save_model(small_model(seed=1), folder / "retrained")


def save_relax(file: Path) -> None:
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorStructInfo((4,), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(lambda a: te.compute((4,), lambda i: a[i] + 1), x))
    relax.build(builder.get(), HOST).export_library(str(file))


def save_refused(folder: Path) -> None:
    def product() -> Any:
        return relay.nn.dense(relay.var("data", shape=(8, 64)), relay.var("weight", shape=(16, 64)))

    model = seeded(product(), "data")
    model.build("llvm -mtriple=aarch64-linux-gnu").export_library(str(folder / "aarch64.tar"))
    model.build("llvm -mcpu=bdver2").export_library(str(folder / "fma4.so"))  # only old AMD CPUs have FMA4
    model.build(HOST + " -libs=cblas").export_library(str(folder / "cblas.so"))
    on_gpu = seeded(relay.exp(relay.var("data", shape=(8,))), "data").build("opencl")
    on_gpu.export_library(str(folder / "opencl.so"))
    save_files(on_gpu, folder / "opencl")
    model.build(executor=Executor("aot")).export_library(str(folder / "aot.so"))
    program = relay.vm.compile(model.module, HOST, params=model.weights)
    program.mod.export_library(str(folder / "relay_vm.so"))
    TVMCModel(model.module, model.weights).export_package(program, str(folder / "relay_vm.tar"))
    save_relax(folder / "relax.so")


def save_fuzz_seeds(folder: Path) -> None:
    """A folder for each fuzzer. The second model has enough weights to be cut out of its library."""
    x = relay.var("data", shape=(1, 64))
    builds = [
        odd_outputs().build(),
        seeded(dense(x, "fc", 64), "data").build(),
        seeded(x + x, "data").build("opencl"),
    ]
    for kind in ("params", "graph", "blob", "library", "wasm", "mlf"):
        (folder / kind).mkdir()
    small = seeded(relay.exp(x), "data")
    wasm.compile_object(small, folder / "wasm/0.o")
    wasm.link(folder / "wasm/0.o", folder / "wasm/1.wasm")
    for number, kind in enumerate(("aot_c", "aot_llvm")):
        members = micro.members_of(micro.build(micro.several_tensors(), kind))
        texts = ("metadata.json", "codegen/host/include/tvmgen_default.h", "src/default.relay")
        (folder / f"mlf/{number}").write_bytes(b"\0".join(members.get(name, b"") for name in texts))
    for number, built in enumerate(builds):
        (folder / f"params/{number}").write_bytes(tvm.runtime.save_param_dict(built.get_params()))
        (folder / f"graph/{number}").write_text(built.get_graph_json())
        built.export_library(str(folder / f"library/{number}.so"))
        library = (folder / f"library/{number}.so").read_bytes()
        start = (
            library.index(b"GraphExecutorFactory") - 24
        )  # three words: the size, the count, the key's size
        size = 8 + int.from_bytes(library[start : start + 8], "little")
        (folder / f"blob/{number}").write_bytes(library[start : start + size])
