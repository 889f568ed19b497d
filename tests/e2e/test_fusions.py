"""The stages of a cut model run the same kernels as the uncut model."""

import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

from sluice_tools import seeded
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import sluice_json
from support import floats, kernels_of, run, save, sluice, stage_kernels, stage_models

IMAGE = {"image": floats(1, 3, 64, 64)}


def with_any_size(model):
    for axis, name in [(2, "height"), (3, "width")]:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    return model


@pytest.fixture(scope="module", params=["resnet18", "mobilenet_v2"])
def network(request, tmp_path_factory):
    return seeded.generate(request.param, tmp_path_factory.mktemp("network"))


@pytest.mark.parametrize("stages", [2, 4, 9])
def test_blocked_layouts_and_residual_fusions_survive(network, stages, tmp_path):
    bundle = tmp_path / "bundle"
    sluice("export", network, "--stages", stages, "-o", bundle)
    assert stage_kernels(bundle) == kernels_of(network, tmp_path)
    request = {"image": floats(2, 3, 224, 224)}
    assert_same(run(bundle, request, tmp_path), Reference(network)(request), tolerance=1e-6)

    for stage in stage_models(bundle):  # and the bundle has nothing of this CPU in it
        assert [opset.domain for opset in stage.opset_import] == [""]
    for lib in bundle.glob("*/lib.onnx"):
        onnx.checker.check_model(lib, full_check=True)


def test_every_listed_cut_point_keeps_the_kernels(tmp_path):
    model = save(seeded.resnet("small", [2, 1], bottleneck=True), tmp_path / "model.onnx")
    cuts = sluice_json("inspect", model, "--cuts")["cuts"]
    assert len(cuts) >= 10
    assert [cut["time_before"] for cut in cuts] == sorted(cut["time_before"] for cut in cuts)
    whole = kernels_of(model, tmp_path)
    for cut in cuts:
        result = sluice_json("export", model, "--cut", cut["tensor"], "-o", tmp_path / "bundle")
        assert len(result["stages"][0]["outputs"]) == cut["tensors"]
        assert stage_kernels(tmp_path / "bundle") == whole, cut


def test_blocked_links_keep_image_sizes_dynamic(tmp_path):
    model = save(with_any_size(seeded.resnet("small", [2, 2], bottleneck=False)), tmp_path / "model.onnx")
    sluice("export", model, "--stages", 3, "-o", tmp_path / "bundle")
    for shape in [(1, 3, 33, 70), (3, 3, 64, 48)]:
        request = {"image": floats(*shape)}
        assert_same(run(tmp_path / "bundle", request, tmp_path), Reference(model)(request))


def test_a_cut_inside_a_fusion_is_made_with_a_warning(tmp_path):
    model = save(with_any_size(seeded.resnet("small", [1], bottleneck=False)), tmp_path / "model.onnx")
    assert (
        "would fuse 'conv_0' away"
        in sluice("export", model, "--cut=conv_0", "-o", tmp_path / "bundle").stderr
    )
    assert [node.op_type for node in stage_models(tmp_path / "bundle")[0].graph.node] == ["Conv"]
    assert_same(run(tmp_path / "bundle", IMAGE, tmp_path), Reference(model)(IMAGE))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([IMAGE])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("stages", [2, 4])
def test_quantised_groups_stay_integer_kernels(stages, tmp_path):
    plain = save(with_any_size(seeded.resnet("small", [2, 1], bottleneck=False)), tmp_path / "plain.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    onnxruntime.InferenceSession(plain, options)
    model, bundle = tmp_path / "model.onnx", tmp_path / "bundle"
    quantization.quantize_static(
        tmp_path / "folded.onnx", model, Calibration(), activation_type=quantization.QuantType.QUInt8
    )

    result = sluice_json("export", model, "--stages", stages, "--shape=image=1x3x64x64", "-o", bundle)
    assert {i["datatype"] for stage in result["stages"][1:] for i in stage["inputs"]} == {"UINT8"}
    cut, whole = stage_kernels(bundle), kernels_of(model, tmp_path)
    assert whole["QLinearConv"] == 8
    assert cut == whole
    assert_same(run(bundle, IMAGE, tmp_path), Reference(model)(IMAGE), tolerance=0)
