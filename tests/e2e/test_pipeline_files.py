"""Hand-written pipelines: what they compute, and what loading refuses."""

import codecs
import shutil

import numpy as np
import pytest

from sluice_tools import three_stage
from sluice_tools.client import assert_same
from sluice_tools.program import sluice_json
from sluice_tools.three_stage import EXAMPLE, example_answer
from support import CPUS, example_request, floats, needs_two_cpus, parse, refusal, run, save

pytestmark = pytest.mark.parsers

PIPELINE = """\
stages:
  first:
    model: first.onnx
    inputs: {data_0: input.data_0}
  second:
    model: second.onnx
    inputs:
      data_0: first.0
      data_1: input.data_1
  third:
    model: third.onnx
    inputs: {data_0: second.0, data_1: first.minus_two}
outputs:
  result: third.0
"""


@pytest.fixture
def file(tmp_path):
    shutil.copytree(EXAMPLE.parent, tmp_path, dirs_exist_ok=True)
    save(
        "g (int64[3,3] data_0, float[3,3] data_1) => (float[3,3] y) { y = Neg(data_1) }",
        tmp_path / "int.onnx",
    )
    save(
        "g (float[3,3] data_0, float[3,4] data_1) => (float[3,4] y) { y = Neg(data_1) }",
        tmp_path / "wide.onnx",
    )
    return tmp_path / "pipeline.yaml"


def test_the_example_computes_its_formula(tmp_path):
    request = example_request()
    assert_same(run(EXAMPLE, request, tmp_path), example_answer(request), tolerance=0)


def test_the_example_models_are_what_their_script_writes(tmp_path):
    three_stage.write(tmp_path)
    for name in three_stage.MODELS:
        assert (tmp_path / f"{name}.onnx").read_bytes() == EXAMPLE.with_name(f"{name}.onnx").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{data_0: input.data_0}", "{data_0: third.0}", ":8: stage 'second': input 'data_0' closes the cycle first <- third <- second <- first"),
        ("data_0: first.0", "data_0: second.0", ":8: stage 'second': input 'data_0' is bound to the stage itself"),
        ("      data_1: input.data_1\n", "", ":5: stage 'second': input 'data_1' is not bound"),
        ("data_1: input.data_1", "data_0: first.1", ":9: stage 'second': input 'data_0' is bound twice, to 'first.0' and to 'first.1'"),
        ("data_1: input.data_1", "dta_1: input.data_1", ":9: stage 'second': its model has no input 'dta_1'; did you mean 'data_1'?"),
        ("first.0", "frist.0", ":8: stage 'second': 'data_0' is bound to the unknown stage 'frist'; did you mean 'first'?"),
        ("first.minus_two", "first.minus_too", ":12: stage 'third': stage 'first' has no output 'minus_too'; did you mean 'minus_two'?"),
        ("first.0", "first.3", ":8: stage 'second': stage 'first' has no output 3: it has 3 outputs"),
        ("first.0", "first", ":8: stage 'second': 'data_0' is bound to 'first'; write STAGE.OUTPUT"),
        ("data_0: first.0", "data_0: [first.0, first.1]", ":8: stage 'second': 'data_0' must be one value"),
        ("data_0: first.0", "data_0:", ":8: stage 'second': 'data_0' has no value"),
        ("model: second.onnx", "modle: second.onnx", ":6: stage 'second': unknown key 'modle'; did you mean 'model'?"),
        ("model: second.onnx", "model: second.onnx\n    precision: tf23", ":7: stage 'second': 'tf23' is not a precision; write fp32, bf16, fp16 or tf32"),
        ("outputs:", "ouputs:", ":13: unknown key 'ouputs'; did you mean 'outputs'?"),
        ("second.onnx", "int.onnx", ":8: stage 'second': input 'data_0' takes INT64 [3, 3], but 'first.0' is FP32 [3, 3]"),
        ("third.onnx", "wide.onnx", ":12: stage 'third': input 'data_1' takes FP32 [3, 4], but 'first.minus_two' is FP32 [3, 3]"),
        ("second.onnx", "missing.onnx", ":6: stage 'second': cannot read"),
        ("second.onnx", "pipeline.yaml", "is a stage of itself"),
        ("second.onnx\n", "second.onnx\n    device: cpus\n", ":7: stage 'second': 'cpus' is not a device"),
        ("second.onnx\n", "second.onnx\n    device: cpu:8000\n", ":5: stage 'second': device cpu:8000 is not available"),
        ("second.onnx\n", "second.onnx\n    model: third.onnx\n", ":7: stage 'second': key 'model' appears twice"),
        ("  third:", "  second:", ":10: stage 'second': another stage has this name"),
        ("  third:", "  ../x:", ":10: stage '../x': a stage's name needs"),
        ("  third:", "  input:", ":10: stage 'input': this name stands for the request"),
        ("result: third.0", "result: third.0\n  result: third.0", ":15: output 'result' is bound twice"),
        ("result: third.0", "result: input.other", ":14: no stage reads the input 'other'"),
        ("outputs:\n  result: third.0\n", "", ":1: key 'outputs' is missing"),
        ("stages:", "inputs: [data1, data_0]\nstages:", ":10: stage 'second': 'data_1' is not in the pipeline's `inputs`; did you mean 'data1'?"),
        ("stages:", "format: 2\nnew_key: 1\nstages:", ":1: format 2 is newer"),
        ("model: first", "model:\xa0first", "the file has non-breaking spaces"),
        ("    model: first", "\tmodel: first", ":3: not valid YAML"),
        ("outputs:", "x: " + "[" * 5000 + "\noutputs:", "nested more than 32 levels"),
        ("outputs:", "x: &x [*x]\noutputs:", "nested more than 32 levels"),
        ("outputs:", "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)) + "outputs:", "expands to more than"),
    ],
    ids=lambda value: value[:24],
)  # fmt: skip
def test_mistakes_are_refused_with_their_place(file, old, new, message):
    assert old in PIPELINE
    file.write_text(PIPELINE.replace(old, new))
    error = refusal("check", file)
    assert f"{file}:" in error
    assert message in error


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + PIPELINE.encode(),
        PIPELINE.encode("utf-16"),
        PIPELINE.replace("\n", "\r\n").encode(),
        PIPELINE.replace("\n", "\r").encode(),
        ("---\n\n" + PIPELINE.replace("\n", "  \n\n") + "---\n").encode(),
        PIPELINE.replace("stages", "Stages").replace("model:", "device: CPU\n    MODEL:").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "cr", "blank lines", "letter case"],
)
def test_files_as_people_save_them(file, content):
    renamed = file.with_name("My Pipeline.YML")
    renamed.write_bytes(content)
    request = example_request()
    assert_same(run(renamed, request, file.parent), example_answer(request))


def test_any_dag_in_any_order(file):
    save("g (float[N,3] x) => (float[N,3] y) { y = Neg(x) }", file.with_name("neg.onnx"))
    save(
        'g (float[3,3] x) => (float[3,3] a, float[3,3] "0") { a = Neg(x) "0" = Abs(x) }',
        file.with_name("two.onnx"),
    )
    file.write_text("""
        stages:
          join: {model: third.onnx, inputs: {data_0: left.y, data_1: right.0}}
          idle: {model: neg.onnx, inputs: {x: join.result}}
          left: {model: neg.onnx, inputs: {x: input.a.b}}
          right: {model: two.onnx, inputs: {x: input.a.b}}
        outputs: {joined: join.0, again: join.0, inner: left.0, echo: input.a.b}
    """)
    x = floats(3, 3)
    joined = -x * 3 + np.abs(x)
    assert_same(
        run(file, {"a.b": x}, file.parent), {"joined": joined, "again": joined, "inner": -x, "echo": x}
    )
    assert sluice_json("inspect", file)["inputs"] == [{"name": "a.b", "datatype": "FP32", "shape": [3, 3]}]


def test_a_size_that_only_shows_at_run_time_names_the_tensor(file):
    conv = "g (float[1,16,H,W] x) => (float[1,16,H,W] y) { y = Conv(x, w) }"
    save(parse(conv, weights={"w": floats(16, 16, 1, 1)}), file.with_name("conv.onnx"))
    save("g (float[1,16,4,4] map) => (float[1,16,4,4] y) { y = Relu(map) }", file.with_name("fixed.onnx"))
    file.write_text("""
        stages:
          conv: {model: conv.onnx, inputs: {x: input.x}}
          fixed: {model: fixed.onnx, inputs: {map: conv.y}}
        outputs: {y: fixed.y}
    """)
    np.savez(file.with_name("x.npz"), x=floats(1, 16, 5, 5))
    assert "stage 'fixed' failed: Got invalid dimensions for input: map" in refusal(
        "run", file, "--input", file.with_name("x.npz")
    )


@needs_two_cpus
def test_stages_without_a_device_take_the_free_cores(file):
    file.write_text(PIPELINE.replace("second.onnx", f"second.onnx\n    device: cpu:{CPUS[0]}"))
    first, second, third = (s["devices"] for s in sluice_json("profile", file, "--seconds", 0.01)["stages"])
    assert second == [f"cpu:{CPUS[0]}"]
    assert second[0] not in first + third
