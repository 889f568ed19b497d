"""Pretrained models, cut, served, and compared with plain ONNX Runtime. `make test-models` fetches them."""

import contextlib

import numpy as np
import pytest

from service_support import status_of, write_config
from sluice_tools import hub
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import ROOT, Daemon, sluice_json
from support import floats, kernels_of, sentences, stage_kernels

each_cut = pytest.mark.parametrize("stages", [2, 3, 4])


@contextlib.contextmanager
def served(model, stages, folder, *flags):
    result = sluice_json("partition", model, "--stages", stages, *flags, "-o", folder / "model")
    assert len(result["stages"]) == stages
    assert stage_kernels(folder / "model") == kernels_of(model, folder)
    with Daemon(folder / "model") as daemon:
        yield lambda requests: infer_all(daemon.address, "model", requests)


def check_against_plain_onnxruntime(model, stages, folder, requests):
    with served(model, stages, folder) as infer:
        answers = infer(requests)
    expected = list(map(Reference(model), requests))
    print(f"largest relative difference: {max(map(assert_same, answers, expected)):.2g}")
    with pytest.raises(
        AssertionError, match="differs"
    ):  # the first two have one shape: the comparison can fail
        assert_same(answers[0], expected[1])


@each_cut
@pytest.mark.parametrize("quantised", [False, True], ids=["float", "quantised"])
def test_minilm(stages, quantised, tmp_path):
    shapes = [(1, 128), (1, 128), (1, 1), (3, 7), (8, 33), (2, 512), (5, 64)]
    requests = [sentences(*shape, seed) for seed, shape in enumerate(shapes)]
    check_against_plain_onnxruntime(hub.minilm(quantised=quantised), stages, tmp_path, requests)


@each_cut
@pytest.mark.parametrize("name", ["resnet50", "vit"])
def test_exported_from_pytorch(stages, name, tmp_path):
    requests = [{"image": floats(batch, 3, 224, 224, seed=seed)} for seed, batch in enumerate([1, 1, 3, 2])]
    check_against_plain_onnxruntime(ROOT / "build/models" / name / "model.onnx", stages, tmp_path, requests)


@each_cut
def test_piper_voice(stages, tmp_path):
    def phonemes(length, noise):
        return {
            "input": np.random.default_rng(length).integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([noise, 1, noise], np.float32),
        }

    np.savez(tmp_path / "sample.npz", **phonemes(40, 0.667))
    with served(hub.piper_voice(), stages, tmp_path, "--input", tmp_path / "sample.npz") as infer:
        short, long, noiseless = infer([phonemes(10, 0.667), phonemes(80, 0.667), phonemes(30, 0)])
    for audio in (short["output"], long["output"]):
        assert (audio.dtype, audio.shape[:-1], audio.shape[-1] % 256) == (np.float32, (1, 1, 1), 0)
        assert 0.01 < np.abs(audio).max() <= 1
    assert long["output"].size > short["output"].size
    assert_same(noiseless, Reference(hub.piper_voice())(phonemes(30, 0)))  # with its noise scaled to nothing


def request_to(name, seed):
    if name in ("resnet50", "vit"):
        return {"image": floats(1, 3, 224, 224, seed=seed)}
    return {
        key: value
        for key, value in sentences(1, 12, seed).items()
        if name == "minilm" or key != "token_type_ids"
    }


@pytest.mark.parametrize("name", ["minilm", "resnet50", "vit", "distilgpt2"])
def test_it_is_batched_whole_and_cut(name, tmp_path):
    model = hub.minilm() if name == "minilm" else ROOT / "build/models" / name / "model.onnx"
    assert sluice_json("inspect", model)["not_batchable"] is None
    sluice_json("export", model, "--stages=3", "-o", tmp_path / "cut")
    requests = [request_to(name, seed) for seed in range(4)]
    settings = {"source": "cut", "stages": None, "max_batch": 4, "max_batch_delay": "10s"}
    with Daemon("--config", write_config(tmp_path, {"m": settings})) as daemon:
        answers = infer_all(daemon.address, "m", requests)
        assert status_of(daemon, "m")["batches"] == 1, status_of(daemon, "m")["plan"]
    for answer, expected in zip(answers, map(Reference(model), requests), strict=True):
        assert_same(answer, expected)


def test_quantised_minilm_is_not_batched():
    assert "(DynamicQuantizeLinear)" in sluice_json("inspect", hub.minilm(quantised=True))["not_batchable"]
