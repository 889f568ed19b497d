"""Builds for wasm32. This TVM's LLVM lacks that target, so clang compiles TVM's own output for it.

By default that is LLVM IR for 32-bit Arm, whose structures are laid out as on wasm32. The other route is C.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tvm.relay.backend import Runtime

import tvm
from sluice_tvm import networks, odd_graphs
from sluice_tvm.model import Model, save_model, seeded
from tvm import relay

TOOLS = Path(__file__).parents[2] / "build/env/bin"
ARM = "llvm -keys=cpu -mtriple=armv7a-none-eabi -mattr=+neon"
CLANG = [TOOLS / "clang-22", "--target=wasm32-unknown-unknown", "-msimd128", "-O2", "-w", "-c"]


def retarget(code: str) -> str:
    code = re.sub(r'^target (triple|datalayout) .*|"target-cpu"="[^"]*"', "", code, flags=re.M)
    return re.sub(r'"target-features"="[^"]*"', '"target-features"="+simd128"', code)


def compile_object(model: Model, file: Path, in_c: bool = False, system_lib: bool = True) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        if in_c:
            built = model.build("c", {"tir.disable_vectorize": True})
            source = Path(folder, "lib.c")
            source.write_text(built.get_lib().get_source())
            Path(folder, "math.h").write_text("float expf(float), tanhf(float);")
            flags = [
                "-ffreestanding",
                "-I",
                folder,
                *(f"-I{path}" for path in tvm._ffi.libinfo.find_include_path()),
            ]
        else:
            built = model.build(ARM, runtime=Runtime("cpp", {"system-lib": system_lib}))
            source = Path(folder, "lib.ll")
            source.write_text(retarget(built.get_lib().get_source("ll")))
            flags = ["-mno-bulk-memory"]  # so that it imports memcpy and memset, as older LLVM's output does
        subprocess.run([*map(str, CLANG), *flags, str(source), "-o", str(file)], check=True)
    return built


def link(source: Path, module: Path) -> None:
    flags = ["--no-entry", "--allow-undefined", "--export-all", "--export-table"]
    subprocess.run([str(TOOLS / "wasm-ld"), *flags, str(source), "-o", str(module)], check=True)


def save_build(model: Model, folder: Path, **options: bool) -> None:
    """As TVM's users ship it: graph.o, graph.json and graph.params."""
    folder.mkdir(parents=True)
    built = compile_object(model, folder / "graph.o", **options)
    (folder / "graph.json").write_text(built.get_graph_json())
    (folder / "graph.params").write_bytes(tvm.runtime.save_param_dict(built.get_params()))


def stray() -> Model:
    """It writes `v` at index `to` of a tensor, reads at `back`, and then adds its weights."""
    to, back = relay.var("to", shape=(1, 1), dtype="int32"), relay.var("back", shape=(1,), dtype="int32")
    x = relay.annotation.stop_fusion(
        relay.scatter_nd(relay.var("x", shape=(16,)), to, relay.var("v", shape=(1,)))
    )
    outputs = [relay.gather(x, 0, back), x + relay.var("bias", shape=(16,))]
    return seeded(relay.Tuple(outputs), "x", "to", "back", "v")


def save_wasm_builds(folder: Path) -> None:
    """A folder for each model, with the native build's answers."""
    networks_in_c = {"residual": networks.residual, "pooling": networks.pooling}
    others = {name: odd_graphs.ODD_GRAPHS[name] for name in ("odd_outputs", "sorting", "division", "regions")}
    for name, make in (networks_in_c | others).items():
        save_model(make(), folder / name)
        save_build(make(), folder / name / "llvm")
        if name in networks_in_c:
            save_build(make(), folder / name / "c", in_c=True)
    save_build(stray(), folder / "stray")
    save_build(stray(), folder / "no_system_lib", system_lib=False)


def save_resnet18(folder: Path) -> None:
    model = networks.NETWORKS["resnet18"]()
    save_model(model, folder)
    save_build(model, folder / "llvm")
