"""Extreme values through every ONNX operator that takes an index, a size or a mask.

Each operator's model and valid request are one of ONNX's own node tests.
"""

import contextlib
import re
import warnings

import numpy as np
import onnx.backend.test.case.node
import onnx.defs
import tritonclient.http
from tritonclient.utils import InferenceServerException

from service_support import amount_added, client_of, infer, restarts_of, save_adder, write_config
from sluice_tools.client import Reference
from sluice_tools.program import Daemon
from support import call, floats, parse, save

ADDRESSING_TYPES = {"tensor(int32)", "tensor(int64)", "tensor(bool)"}
ADDRESSING_NAMES = re.compile("mask|roi|^scales$|grid|indices|depth|limit|delta|offset|boxes|^start$")
MUST_BE_SWEPT = """Attention CenterCropPad Col2Im Compress ConstantOfShape CumSum DFT Expand Gather GatherElements GatherND
    GridSample Loop MaxUnpool NonMaxSuppression OneHot Pad Range Reshape Resize ReverseSequence RoiAlign RotaryEmbedding
    STFT ScatterElements ScatterND Slice Split Squeeze Tile TopK Trilu Unsqueeze Where""".split()  # noqa: SIM905


def int32(*values):
    return np.array(values, np.int32)


CONTRIB = {  # ONNX Runtime's own operators: a graph, its weights, and a valid request
    "MicrosoftAttention": (
        "(int32[1] mask) => (float[1,4,8] y) { y = com.microsoft.Attention<num_heads=2>(d, w, b, mask) }",
        {"d": floats(1, 4, 8), "w": floats(8, 24), "b": floats(24)},
        {"mask": int32(3)},
    ),
    "MultiHeadAttention": (
        '(int32[1] mask) => (float[1,4,8] y) { y = com.microsoft.MultiHeadAttention<num_heads=2>(q, q, q, "", mask) }',
        {"q": floats(1, 4, 8)},
        {"mask": int32(3)},
    ),
    "GroupQueryAttention": (
        '(int32[1] lengths, int32[1] total) => (float[1,4,16] y) { y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(q, q, q, "", "", lengths, total) }',
        {"q": floats(1, 4, 16)},
        {"lengths": int32(3), "total": int32(4)},
    ),
    "EmbedLayerNormalization": (
        '(int32[1,2] ids, int32[1,2] mask) => (float[1,2,4] y, int32[1] m) { y, m = com.microsoft.EmbedLayerNormalization(ids, "", w, w, "", b, b, mask) }',
        {"w": floats(8, 4), "b": floats(4)},
        {"ids": int32([1, 2]), "mask": int32([1, 1])},
    ),
}


def addressing_inputs(node):
    """The names of the node's inputs that its operator takes as indices, sizes or masks."""
    schema = onnx.defs.get_schema(node.op_type, domain=node.domain)
    return [
        name
        for name, formal in zip(node.input, schema.inputs, strict=False)
        if name and (set(formal.types) <= ADDRESSING_TYPES or ADDRESSING_NAMES.search(formal.name))
    ]


def node_tests(folder):
    """By operator: the model with the most such inputs that ONNX Runtime runs, its request, and those inputs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [
            case
            for case in onnx.backend.test.case.node.collect_testcases(None)
            if len(case.model.graph.node) == 1
        ]
    chosen = {}
    for case in sorted(
        cases, key=lambda case: (-len(addressing_inputs(case.model.graph.node[0])), case.name)
    ):
        graph = case.model.graph
        node, values = graph.node[0], case.data_sets[0][0]
        plain = all(
            isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" for value in values
        )
        if (
            node.op_type in chosen
            or not plain
            or not addressing_inputs(node)
            or not graph.output[0].type.HasField("tensor_type")
        ):
            continue
        request = {spec.name: np.asarray(value) for spec, value in zip(graph.input, values, strict=True)}
        for opset in (
            case.model.opset_import[0].version,
            21,
        ):  # the engine lacks some operators' newest forms
            case.model.opset_import[0].version = opset
            model = save(case.model, folder / f"{node.op_type}.onnx")
            with contextlib.suppress(Exception):
                Reference(model)(request)
                chosen[node.op_type] = model, request, addressing_inputs(node)
                break
    return chosen


def extremes(value, random):
    if value.dtype.kind == "b":
        return [np.zeros_like(value), np.ones_like(value)]
    if value.dtype.kind == "f":
        largest = np.finfo(value.dtype).max
        choices = [0, -1, np.nan, np.inf, -np.inf, min(1e9, float(largest)), largest]
    else:
        kind = np.iinfo(value.dtype)
        choices = [
            max(min(each, kind.max), kind.min)
            for each in (0, -1, 1000, -1000, 2**31 - 1, -(2**31), 2**63, -(2**63))
        ]
    choices = np.array(choices, value.dtype)
    mixed = np.where(random.random(value.shape) < 0.5, value, random.choice(choices, value.shape))
    return [*(np.full_like(value, choice) for choice in choices), mixed]


def test_the_daemon_and_every_model_go_on_serving(tmp_path):
    cases = node_tests(tmp_path)
    assert set(MUST_BE_SWEPT) - set(cases) == set()
    for name, (text, weights, request) in CONTRIB.items():
        cases[name] = (
            save(parse("g " + text, weights=weights), tmp_path / f"{name}.onnx"),
            request,
            list(request),
        )
    models = {"add": {"source": save_adder(1, tmp_path / "add.onnx")}}
    for name, (model, request, _) in cases.items():
        np.savez(tmp_path / f"{name}.npz", **request)
        models[name] = {"source": model, "sample": f"{name}.npz", "devices": ["cpu"], "max_memory": "256MiB"}

    random, failed = np.random.default_rng(0), 0
    with (
        Daemon("--config", write_config(tmp_path, models)) as daemon,
        client_of(daemon, tritonclient.http) as client,
    ):
        for name, (model, request, inputs) in cases.items():
            for tensor in inputs:
                for value in extremes(request[tensor], random):
                    try:
                        infer(client, name, request | {tensor: value}, timeout=300_000)
                    except InferenceServerException as error:
                        assert error.status() in ("400", "413", "500", "504"), name  # noqa: PT017
                        failed += 1
            result = infer(client, name, request)
            for output, wanted in Reference(model)(request).items():
                found = result.as_numpy(output)
                assert found.shape == wanted.shape, name
                assert name == "Dropout" or np.allclose(found, wanted, atol=1e-5, equal_nan=True), name
        assert failed > len(cases)
        assert (amount_added(client), restarts_of(daemon, "add"), call(daemon, "/v2/health/ready")[0]) == (
            1,
            0,
            200,
        )
        print(
            f"{len(cases)} operators, {failed} failed requests; restarts:",
            {name: count for name in cases if (count := restarts_of(daemon, name))},
        )
