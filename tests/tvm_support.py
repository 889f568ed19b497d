"""What the tests of TVM models share. The Makefile has real TVM compile the fixtures."""

import contextlib
import json
import shutil

import numpy as np

from sluice_tools.real_tvm import FIXTURES, read_folder
from support import sluice

FORMS = FIXTURES / "forms"


def answers_of(source, requests, folder, *flags):
    shutil.rmtree(folder / "answers", ignore_errors=True)
    sluice("run", source, "--input-dir", requests, "-o", folder / "answers", *flags)
    return read_folder(folder / "answers")


def assert_identical(actual, expected):
    assert [list(answer) for answer in actual] == [list(answer) for answer in expected]
    for found, wanted in zip(actual, expected, strict=True):
        for name in wanted:
            np.testing.assert_array_equal(found[name], wanted[name], err_msg=name, strict=True)


def tvm_answers(fixture):
    """They must be finite and depend on the request, or a comparison would prove nothing."""
    first, second = answers = read_folder(FIXTURES / fixture / "answers")
    a, b = first["output_0"].astype(float), second["output_0"].astype(float)
    assert np.isfinite([a, b]).all()
    assert np.abs(a - b).max() > 1e-3 * np.abs(a).max()
    return answers


def assert_equals_tvm(source, fixture, folder, *flags):
    """Bit for bit."""
    assert_identical(
        answers_of(source, FIXTURES / fixture / "requests", folder, *flags), tvm_answers(fixture)
    )


def copy_of(fixture, folder):
    return shutil.copytree(FIXTURES / fixture, folder / "copy")


@contextlib.contextmanager
def editing(file):
    document = json.loads(file.read_text())
    yield document
    file.write_text(json.dumps(document))


def tvm_stage(number, **inputs):
    files = {"lib": f"lib{number}.so", "json": f"json{number}", "params": f"params{number}"}
    return {key: str(FIXTURES / "three_stage/plain" / name) for key, name in files.items()} | {
        "inputs": inputs
    }


def write_pipeline(folder, stages, **outputs):
    (folder / "pipeline.yaml").write_text(json.dumps({"stages": stages, "outputs": outputs}))
    return folder / "pipeline.yaml"
