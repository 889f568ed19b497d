"""Networks that TVM compiled, whole and in three stages, against TVM's own answers."""

import pytest

from sluice_tools.client import infer_all
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.real_tvm import FIXTURES, read_folder, run_in_tvm
from tvm_support import assert_equals_tvm, assert_identical, tvm_answers

SMALL = [
    "mlp",
    "lenet",
    "dqn",
    "dcgan",
    "yolo",
    "graph_convolution",
    "bert",
    "nhwc",
    "int8",
    "fp16",
    "sparse",
]
LARGE = ["resnet18", "mobilenet", "squeezenet", "vgg", "densenet", "inception_v3", "resnet3d"]


def check_whole_and_in_three_stages(name, folder):
    model = FIXTURES / name / "model"
    assert_equals_tvm(model, name, folder)
    assert_equals_tvm(model, name, folder, "--device", "cpu", "--device", "cpu")
    plan = sluice_json("partition", model, "--stages", 3, "-o", folder / "cut")
    assert len(plan["stages"]) == 3
    with Daemon(folder / "cut") as daemon:
        answers = infer_all(daemon.address, "cut", 3 * read_folder(FIXTURES / name / "requests"))
    assert_identical(answers, 3 * tvm_answers(name))


@pytest.mark.parametrize("name", SMALL)
def test_small_tvm_network(name, tmp_path):
    check_whole_and_in_three_stages(name, tmp_path)


@pytest.mark.parametrize("name", LARGE)
def test_large_tvm_network(name, tmp_path):
    check_whole_and_in_three_stages(name, tmp_path)
    sluice_json("export", tmp_path / "cut", "--format", "tvm", "-o", tmp_path / "tvm")
    assert_identical(run_in_tvm(tmp_path / "tvm", FIXTURES / name / "requests"), tvm_answers(name))
