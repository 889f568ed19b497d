"""`sluice import`, and the versions and labels that it writes, through Triton's own clients."""

import json

import numpy as np
import pytest
import tritonclient.http
import yaml
from tritonclient.utils import InferenceServerException

from service_support import (
    amount_added,
    both_protocols,
    client_of,
    infer,
    metrics_of,
    save_adder,
    status_of,
    write_config,
)
from sluice_tools.client import triton_inputs
from sluice_tools.program import Daemon, sluice_json
from support import CPUS, call, floats, refusal, save, sluice

pytestmark = pytest.mark.parsers

ADDER = """platform: "onnxruntime_onnx"
input [ { name: "x" data_type: TYPE_FP32 dims: [ 4 ] } ]
output [ { name: "y" data_type: TYPE_FP32 dims: [ 4 ] label_filename: "labels.txt" } ]
max_batch_size: 8
"""
ENSEMBLE = """platform: "ensemble" max_batch_size: 8
input [ { name: "IN" data_type: TYPE_FP32 dims: [ 4 ] } ]
output [ { name: "OUT" data_type: TYPE_FP32 dims: [ 4 ] }, { name: "MIDDLE" data_type: TYPE_FP32 dims: [ 4 ] } ]
ensemble_scheduling { step [
  { model_name: "%s" model_version: -1 input_map { key: "x" value: "MIDDLE" } output_map { key: "y" value: "OUT" } },
  { model_name: "add" model_version: 2 input_map { key: "x" value: "IN" } output_map { key: "y" value: "MIDDLE" } }
] }
"""
TUNED = """# As people tune one.
version_policy: { latest: { num_versions: 2 } }
instance_group [ { count: 2 kind: KIND_CPU } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 default_queue_policy { max_queue_size: 9 } }
parameters { key: "intra_op_thread_count" value: { string_value: "1" } }
optimization { graph : { level : 1 } execution_accelerators { gpu_execution_accelerator : [ { name : "tensorrt"
  parameters { key: "precision_mode" value: "FP16" } } ] } }
model_warmup [ { name: "zeros" batch_size: 1 inputs [ { key: "x" value: { data_type: TYPE_FP32 dims: [4] zero_data: true } } ] } ]
"""
RESHAPED = """backend: "onnxruntime" default_model_filename: "net.onnx"
input { name: "x" data_type: TYPE_FP32 dims: [ -1, 2 ] reshape { shape: [ 1, -1, 2 ] } }
output { name: "y" data_type: TYPE_FP32 dims: [ -1, 2 ] reshape { shape: [ 1, -1, 2, 1 ] } }
"""


def add_model(repository, name, config, versions=(1,)):
    """Each version adds its own number."""
    (repository / name).mkdir(parents=True)
    for version in versions:
        save_adder(version, repository / name / str(version) / "model.onnx")
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)
    (repository / name / "labels.txt").write_bytes("\ufeffcat\r\ndog: big\r\n\r\nhérisson".encode())


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    repository = folder / "model repository"
    add_model(repository, "add", "\ufeff" + (ADDER + TUNED).replace("\n", "\r\n"), [1, 2, 10])
    add_model(
        repository,
        "single",
        ADDER.replace("size: 8", "size: 1") + "version_policy { specific { versions: 3 } }",
        [3, 4],
    )
    add_model(repository, "bare", None, [1, 2])
    add_model(repository, "chain", ENSEMBLE % "add", [])
    add_model(repository, "reshaped", RESHAPED, [])
    text = "g (float[1,L,2] x) => (float[1,L,2,1] y, float[1,L,2] hidden) <int64[1] a = {3}> { hidden = Neg(x) y = Unsqueeze(hidden, a) }"
    save(text, repository / "reshaped/1/net.onnx/model.onnx")
    add_model(repository, "half_stated", 'output { name: "y" label_filename: "labels.txt" }')
    add_model(repository, "scalars", 'input { name: "x" data_type: TYPE_FP32 dims: [ 3 ] }', [])
    text = "g (float[N,L] x) => (float[N] y) <int64[1] a = {1}> { y = ReduceSum<keepdims=0>(x, a) }"
    save(text, repository / "scalars/1/model.onnx")
    add_model(repository, "python", 'backend: "python"')
    add_model(repository, "needs_python", ENSEMBLE % "python", [])
    report = sluice_json("import", repository, "-o", folder / "out")
    with Daemon("--config", folder / "out/sluice.yaml") as daemon:
        yield daemon, report, folder / "out"


def classes_of(client, model, tensors, output, count):
    protocol = tritonclient.http if "http" in type(client).__module__ else tritonclient.grpc
    wanted = [protocol.InferRequestedOutput(output, class_count=count)]
    result = client.infer(model, triton_inputs(tensors, protocol=protocol), outputs=wanted)
    return np.vectorize(bytes.decode)(result.as_numpy(output)).tolist()


@both_protocols
def test_versions_follow_their_policy(imported, protocol):
    with client_of(imported[0], protocol) as client:
        assert [amount_added(client, "add", model_version=version) for version in ("", "2", "10")] == [
            10,
            2,
            10,
        ]
        assert (amount_added(client, "single"), amount_added(client, "bare")) == (3, 2)
        as_json = {"as_json": True} if protocol is tritonclient.grpc else {}
        for asked, ran in [("", "10"), ("2", "2")]:
            reply = infer(client, "add", {"x": floats(1, 4)}, model_version=asked).get_response(**as_json)
            assert reply["model_version"] == ran
        assert client.get_model_metadata("add", **as_json)["versions"] == ["2", "10"]
        assert [
            each["version"] for each in client.get_inference_statistics("add", **as_json)["model_stats"]
        ] == ["2", "10"]
        assert client.is_model_ready("add", "2")
        with pytest.raises(InferenceServerException, match="only versions 2, 10"):
            amount_added(client, "add", model_version="1")


@both_protocols
def test_an_ensemble_runs_its_steps_and_inherits_their_labels(imported, protocol):
    x = np.float32([[1, 4, 3, 2], [0, 0, 0, 5]])
    with client_of(imported[0], protocol) as client:
        result = infer(client, "chain", {"IN": x})
        assert (result.as_numpy("MIDDLE").tolist(), result.as_numpy("OUT").tolist()) == (
            (x + 2).tolist(),
            (x + 12).tolist(),
        )
        assert classes_of(client, "chain", {"IN": x}, "OUT", 2) == [
            ["16.000000:1:dog: big", "15.000000:2"],
            ["17.000000:3:hérisson", "12.000000:0:cat"],
        ]
        assert classes_of(client, "single", {"x": x[:1]}, "y", 1) == [["7.000000:1:dog: big"]]


def test_a_configuration_reshapes_and_hides_tensors(imported):
    x = np.float32([[1, 2], [-3, 4], [5, 6]])
    with client_of(imported[0], tritonclient.http) as client:
        result = infer(client, "reshaped", {"x": x})
        assert [output["name"] for output in result.get_response()["outputs"]] == ["y"]
        np.testing.assert_array_equal(result.as_numpy("y"), -x, strict=True)
        assert classes_of(client, "reshaped", {"x": x}, "y", 1) == ["3.000000:2"]


def test_a_configuration_is_completed_as_triton_does(imported):
    x = np.float32([[1, 4, 3, 2], [0, 0, 0, 5]])
    with client_of(imported[0], tritonclient.http) as client:
        assert classes_of(client, "half_stated", {"x": x}, "y", 1) == [
            ["5.000000:1:dog: big"],
            ["6.000000:3:hérisson"],
        ]
        assert infer(client, "scalars", {"x": x[:, :3]}).as_numpy("y").tolist() == [[8], [0]]
    (report,) = (model for model in imported[1]["models"] if model["name"] == "scalars")
    assert "the dims of input 'x'" in report["not_carried_over"][0]


def test_settings_are_carried_over_or_listed(imported):
    daemon, report, folder = imported
    entry = yaml.safe_load((folder / "sluice.yaml").read_text())["models"]["add"]
    assert (entry["max_batch"], entry["max_batch_delay"], entry["queue"]) == (8, "100us", 9)
    for model in ("add:10", "chain"):
        status = status_of(daemon, model)
        assert status["max_batch"] == 8
        assert {len(stage["devices"]) for stage in status["stages"]} == {2}
    dropped = " ".join(report["models"][0]["not_carried_over"])
    for setting in (
        "model_warmup",
        "execution_accelerators",
        "preferred_batch_size",
        "intra_op_thread_count",
    ):
        assert setting in dropped
    reasons = {each["name"]: each["reason"] for each in report["left_out"]}
    assert reasons.keys() == {"python", "needs_python"}
    assert "its step 'python': it is written for Triton's Python backend" in reasons["needs_python"]
    assert metrics_of(daemon)["sluice_model_ready", "add", "2"] == 1
    assert "not empty" in refusal("import", folder.with_name("model repository"), "-o", folder)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (
            ADDER
            + 'sequence_batching { oldest { max_candidate_sequences: 4 } control_input [ { name: "S" control [ { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } ] } ] }',
            "sequence_batching",
        ),
        (ADDER + "model_transaction_policy { decoupled: True }", "decoupled"),
        (ADDER.replace("dims: [ 4 ] }", "dims: [ 4 ] allow_ragged_batch: true }"), "allow_ragged_batch"),
        (ADDER + "new_in_triton: 1", 'config.pbtxt:5: Sluice knows no field named "new_in_triton"'),
        (ADDER + "input [ {", "config.pbtxt:5"),
        (ADDER + "optimization { " + "cuda { " * 10_000, "too deep"),
        (ADDER.replace("onnxruntime_onnx", "tensorrt_plan"), "export it to ONNX"),
        (ADDER.replace('"y"', '"z"'), "no output 'z'"),
        (ADDER.replace("labels.txt", "gone.txt"), "gone.txt"),
        (ADDER.replace("dims: [ 4 ] }", "dims: [ 5 ] reshape { shape: [ 4 ] } }"), "the same elements"),
        (ADDER + 'name: "other"', "names it 'other'"),
        (ADDER.replace("TYPE_FP32", "TYPE_INT64"), "stated as TYPE_INT64"),
        (ADDER.replace("[ 4 ]", "[ 7 ]"), "stated as FP32 [?, 7]"),
        (ADDER + "model_transaction_policy { decupled: true }", "decupled"),
        (ENSEMBLE % "m", "a step of itself"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_model_that_would_answer_otherwise_is_left_out(tmp_path, config, reason):
    add_model(tmp_path / "repository", "m", config)
    done = sluice("import", tmp_path / "repository", "-o", tmp_path / "out", "--json", code=1)
    assert reason in json.loads(done.stdout)["left_out"][0]["reason"]
    assert not (tmp_path / "out").exists()


@pytest.mark.threads
def test_a_reload_changes_versions_and_labels(tmp_path):
    files = {number: save_adder(number, tmp_path / f"{number}.onnx") for number in (1, 2, 3)}
    labels = tmp_path / "labels.txt"
    labels.write_text("a\nb\nc\nd\n")

    def configure(*numbers, **settings):
        return write_config(
            tmp_path,
            {"add": {"versions": {n: files[n] for n in numbers}, "labels": {"y": labels}} | settings},
        )

    with Daemon("--config", configure(2, 1)) as daemon, client_of(daemon, tritonclient.http) as client:
        assert {len(model["stages"][0]["devices"]) for model in status_of(daemon)["models"]} == {len(CPUS)}
        configure(2, 3)
        assert call(daemon, "/sluice/reload", {})[1]["loaded"] == ["add"]
        assert [each["version"] for each in client.get_model_repository_index()] == ["2", "3"]
        labels.write_text("A\nB\n", "utf-16")
        assert call(daemon, "/sluice/reload", {})[1]["loaded"] == ["add"]
        assert classes_of(client, "add", {"x": np.float32([[0, 1, 0, 0]])}, "y", 1) == ["4.000000:1:B"]
        client.unload_model("add")
        assert not client.is_model_ready("add", "2")
        client.load_model("add")
        assert amount_added(client, model_version="2") == 2
    assert "no output 'z'" in refusal("check", configure(1, labels={"z": labels}))
    assert "give either `source`" in refusal("check", configure(1, source=files[1]))
    assert "whole number" in refusal("check", configure(versions={"new": files[1]}))
