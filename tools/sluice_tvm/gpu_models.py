"""Models compiled for GPUs. TVM cannot run them here, so their answers are those of their CPU builds."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tvm.relay import nn

import tvm
from sluice_tvm import cuda, networks, odd_graphs, pipelines
from sluice_tvm.model import HOST, Model, save_files, save_model, seeded
from tvm import relay, te

apart = relay.annotation.stop_fusion


def perceptron() -> Model:
    x = relay.var("data", shape=(1, 96))
    for name, units in (("fc1", 64), ("fc2", 48), ("fc3", 32)):
        x = nn.relu(networks.dense(x, name, units))
    return seeded(networks.dense(x, "fc4", 10), "data")


def mixed(move: Callable[[Any, Any, Any], Any]) -> Model:
    """GPU, CPU, GPU, with a skip. `on_device` crashes this TVM, so it names its copies."""
    gpu, cpu = tvm.opencl(), tvm.cpu()
    first = nn.relu(networks.dense(relay.var("data", shape=(8, 256)), "fc1", 256))
    middle = move(relay.tanh(nn.dense(move(first, gpu, cpu), relay.var("fc2", shape=(256, 256)))), cpu, gpu)
    return seeded(relay.Tuple([networks.dense(middle + first, "fc3", 16), middle]), "data")


def elementwise() -> Model:
    """No kernel has a barrier. It has a skip, weights, a view and halves."""
    x = relay.var("data", shape=(1, 4, 24, 24))
    skip = apart(nn.relu(x * relay.var("gain", shape=(4, 1, 1)) + relay.const(0.5)))
    halves = apart(relay.cast(skip, "float16"))
    doubled = apart(relay.cast(apart(halves + halves), "float32"))
    turned = apart(relay.transpose(doubled, (0, 1, 3, 2)))
    pooled = nn.max_pool2d(apart(turned + skip), pool_size=2, strides=2)
    return seeded(relay.Tuple([relay.reshape(pooled, (4, 144)), halves]), "data")


def save_opencl(make: Callable[[], Model], folder: Path) -> None:
    save_model(make(), folder)
    save_files(make().build("opencl"), folder / "gpu")


def save_mixed(folder: Path) -> None:
    save_model(mixed(lambda x, *_: x), folder)
    model = mixed(relay.device_copy)
    targets = [tvm.target.Target("opencl", HOST), tvm.target.Target(HOST, HOST)]
    save_files(model.build(targets, {"relay.fallback_device_type": tvm.opencl().device_type}), folder / "gpu")


def save_first_stage(folder: Path) -> None:
    """Of the three-stage example."""
    save_files(Model(pipelines.first_stage()).build("opencl"), folder / "gpu")


def save_cuda(folder: Path) -> None:
    save_model(elementwise(), folder)
    if shutil.which("nvcc"):
        built = elementwise().build("cuda -arch=sm_75", cuda.NO_VECTORS)
        save_files(built, folder / "gpu")
        cuda.export_library(built.get_lib(), folder / "gpu/lib.so", folder / "work")


def without_float_variables(module: Any) -> Any:
    """This LLVM refuses TVM's debug record of one. The kernels have their parameters by now."""

    def inline(let: Any) -> Any:
        is_float = let.var.dtype == "float32"
        return tvm.tir.stmt_functor.substitute(let.body, {let.var: let.value}) if is_float else None

    def rewrite(function: Any, *_: object) -> Any:
        return function.with_body(
            tvm.tir.stmt_functor.ir_transform(function.body, None, inline, ["tir.LetStmt"])
        )

    return tvm.tir.transform.prim_func_pass(rewrite, opt_level=0)(module)


def save_cuda_launches(folder: Path) -> None:
    """y = 2.5 * x[::-1] + 7, in two kernels around a workspace. They take a float and an integer, a grid and
    a block of three dimensions, and over 48 KiB of shared memory."""
    if not shutil.which("nvcc"):
        return
    size = 2 * 3 * 4 * 8 * 4 * 2
    x, y = (tvm.tir.decl_buffer((size,), name=name) for name in "xy")
    body = tvm.tir.ir_builder.create()
    between = body.allocate("float32", size, name="between")

    def index_over(**extents: int) -> Any:
        index = 0
        for tag, extent in extents.items():
            axis = te.thread_axis(tag.replace("_", "Idx."))
            body.scope_attr(axis, "thread_extent", extent)
            index = index * extent + axis.var
        return index

    factor = body.let("factor", tvm.tir.call_pure_extern("float32", "fabsf", -2.5))
    offset = body.let("offset", tvm.tir.call_extern("int32", "abs", -7))
    body.emit(tvm.tir.call_packed("__tvm_prepare_global_barrier"))
    with body.new_scope():
        i = index_over(block_z=2, block_y=3, block_x=4, thread_z=2, thread_y=4, thread_x=8)
        between[i] = body.buffer_ptr(x)[i] * factor
    with body.new_scope():
        i = index_over(block_x=size // 32, thread_x=32)
        shared = body.allocate("float32", 16384, name="shared", scope="shared.dyn")
        shared[i % 32 * 528] = between[size - 1 - i]
        body.buffer_ptr(y)[i] = shared[i % 32 * 528] + offset.astype("float32")
    function = tvm.tir.PrimFunc([x, y], body.get()).with_attr("global_symbol", "launches")
    (folder / "gpu").mkdir()
    build_host = tvm.get_global_func("target.build.llvm")
    tvm.register_func(
        "target.build.llvm", lambda code, target: build_host(without_float_variables(code), target), True
    )
    built = tvm.build(function, target=tvm.target.Target("cuda -arch=sm_75", HOST), name="launches")
    tvm.register_func("target.build.llvm", build_host, True)
    cuda.export_library(built, folder / "gpu/lib.so", folder / "work")
    graph = odd_graphs.graph_of_one_call("launches", size)  # with no devices, as TVM v0.8 wrote it
    (folder / "gpu/graph.json").write_text(json.dumps(graph))
    (folder / "gpu/weights.params").write_bytes(tvm.runtime.save_param_dict({}))


GPU_MODELS: dict[str, Callable[[Path], None]] = {
    "opencl_cell": partial(save_opencl, odd_graphs.cell),
    "opencl_mlp": partial(save_opencl, perceptron),
    "opencl_resnet": partial(save_opencl, networks.residual),
    "opencl_odd_outputs": partial(save_opencl, odd_graphs.odd_outputs),
    "opencl_mixed": save_mixed,
    "opencl_first_stage": save_first_stage,
    "cuda": save_cuda,
    "cuda_launches": save_cuda_launches,
}
