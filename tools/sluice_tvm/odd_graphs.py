"""Tiny graphs that each try a corner of the graph executor."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tvm
from sluice_tvm.executors import load_files, run
from sluice_tvm.model import HOST, Model, save_answers, seeded
from tvm import relay, te


def odd_outputs() -> Model:
    """Outputs that are inputs, weights, repeats or bare reshapes; an unread input; scalars and booleans."""
    x, y = relay.var("x", shape=(4, 6)), relay.var("y", shape=(4, 6))
    flags, scale = relay.var("flags", shape=(4, 2), dtype="bool"), relay.var("scale", shape=())
    left, middle, right = relay.split(relay.annotation.stop_fusion(x * scale), 3, axis=1)
    chosen = relay.where(flags, left, right)
    flat = relay.reshape(relay.annotation.stop_fusion(chosen), (8,))
    gain = relay.var("gain", shape=(8,))
    total = relay.sum(relay.annotation.stop_fusion(flat) * gain)
    table = relay.var("table", shape=(2, 3))
    outputs = [total, y, middle, flat, middle, relay.reshape(y, (24,)), table, relay.greater(chosen, total)]
    outputs.append(relay.annotation.stop_fusion(total * gain) - gain)  # several nodes read one weight
    model = seeded(relay.Tuple(outputs), "x", "y", "flags", "scale")
    main = model.module["main"]
    unread = relay.var("unread", shape=(2,))
    model.module = relay.transform.InferType()(
        tvm.IRModule.from_expr(relay.Function([unread, *main.params], main.body))
    )
    return model


def sorting() -> Model:
    """Integers below 100 in rows of 40 have ties, whose order must be TVM's."""
    x = relay.var("x", shape=(3, 40, 2))
    n = relay.var("n", shape=(3, 40, 2), dtype="int32")
    outputs = [
        relay.sort(x, axis=1),
        relay.sort(relay.cast(x, "float16"), axis=0, is_ascend=False),
        relay.argsort(n, axis=1),
        relay.argsort(relay.cast(n, "int64"), axis=-2, is_ascend=False, dtype="float32"),
        *relay.topk(n, k=9, axis=1, dtype="int64"),
        relay.topk(relay.cast(x, "float64"), k=1, ret_type="values", is_ascend=True),
        relay.topk(x, k=0, axis=1, ret_type="indices"),
    ]
    return seeded(relay.Tuple(outputs), "x", "n")


def division() -> Model:
    x, y = (relay.var(name, shape=(64, 64), dtype="int32") for name in ("x", "y"))
    return seeded(x / (y + relay.const(1)), "x", "y")


def cell() -> Model:
    """A recurrent cell between two layers. Its second output is the next `h`."""
    weights = np.random.default_rng(0).normal(0, 0.4, (4, 8, 8)).astype(np.float32)
    first, own, recurrent, last = map(relay.const, weights)
    x, h = (relay.var(name, shape=(1, 8)) for name in ("x", "h"))
    dense = relay.nn.dense
    following = relay.tanh(dense(relay.nn.relu(dense(x, first)), own) + dense(h, recurrent))
    return seeded(relay.Tuple([dense(following, last), following]), "x", "h")


def regions() -> Model:
    """It takes a sample for each unit of the region's area, however large that is."""
    image, region = relay.var("image", shape=(1, 4, 4, 1)), relay.var("corners", shape=(1, 4))
    rois = relay.concatenate([relay.zeros((1, 1), "float32"), region], axis=1)
    model = seeded(relay.vision.roi_align(image, rois, (2, 2), 1.0, layout="NHWC"), "image", "corners")
    model.needed_config = {"tir.disable_cse_tir": True}  # or LLVM refuses TVM's debug records
    return model


def boxes() -> Model:
    """A box far past the image makes it crash."""
    rois = relay.concatenate([relay.zeros((1, 1), "float32"), relay.var("box", shape=(1, 4))], axis=1)
    return seeded(relay.vision.roi_align(relay.var("image", shape=(1, 4, 16, 16)), rois, (7, 7), 1.0), "box")


def gather() -> Model:
    indices = relay.var("i", shape=(4, 2), dtype="int64")
    return seeded(relay.gather(relay.var("table", shape=(4, 100)), 1, indices), "i")


def take() -> Model:
    indices = relay.var("i", shape=(4, 2), dtype="int64")
    return seeded(relay.take(relay.var("table", shape=(100, 8)), indices, 0, mode="fast"), "i")


def narrowing() -> Model:
    """Its kernel imports a helper that rounds doubles to halves."""
    return seeded(relay.cast(relay.var("x", shape=(1000,), dtype="float64"), "float16"), "x")


def partial() -> Model:
    """`unique` fills part of its output, and `gather` trusts indices that count from 1."""
    x = relay.var("x", shape=(8, 4), dtype="int32")
    rows = relay.gather(relay.var("table", shape=(4096, 4)), 0, x - relay.const(1))
    return seeded(relay.Tuple([relay.unique(relay.reshape(x, (32,)))[0] + relay.const(1), rows]), "x")


ODD_GRAPHS: dict[str, Callable[[], Model]] = {
    "odd_outputs": odd_outputs,
    "sorting": sorting,
    "cell": cell,
    "regions": regions,
    "boxes": boxes,
    "gather": gather,
    "take": take,
    "division": division,
    "narrowing": narrowing,
    "partial": partial,
}


def graph_of_one_call(function: str, size: int) -> dict[str, Any]:
    call = {"func_name": function, "num_inputs": "1", "num_outputs": "1", "flatten_data": "0"}
    return {
        "nodes": [
            {"op": "null", "name": "x", "inputs": []},
            {"op": "tvm_op", "name": function, "inputs": [[0, 0, 0]], "attrs": call},
        ],
        "arg_nodes": [0],
        "heads": [[1, 0, 0]],
        "node_row_ptr": [0, 1, 2],
        "attrs": {
            "dltype": ["list_str", ["float32"] * 2],
            "shape": ["list_shape", [[size]] * 2],
            "storage_id": ["list_int", [0, 1]],
        },
    }


def save_barrier(folder: Path, size: int = 4096) -> None:
    """A kernel whose tasks meet at a barrier, and then read what the others wrote."""
    x = te.placeholder((size,), name="x")
    doubled = te.compute((size,), lambda i: x[i] * 2, name="doubled")
    mirrored = te.compute((size,), lambda i: doubled[size - 1 - i] + 1, name="mirrored")
    schedule = te.create_schedule(mirrored.op)
    outer, inner = schedule[mirrored].split(mirrored.op.axis[0], nparts=1)
    schedule[doubled].compute_at(schedule[mirrored], outer)
    schedule[doubled].parallel(doubled.op.axis[0])
    schedule[doubled].pragma(doubled.op.axis[0], "parallel_barrier_when_finish")
    schedule[mirrored].parallel(inner)
    schedule[mirrored].pragma(outer, "parallel_launch_point")

    (folder / "model").mkdir()
    tvm.build(schedule, [x, mirrored], HOST, name="mirror").export_library(str(folder / "model/lib.so"))
    (folder / "model/graph.json").write_text(json.dumps(graph_of_one_call("mirror", size)))
    (folder / "model/weights.params").write_bytes(tvm.runtime.save_param_dict({}))
    executor = load_files(folder / "model")
    requests = seeded(relay.var("x", shape=(size,)), "x")
    save_answers(requests, lambda request: run(executor, request), folder)
