"""The examples with Python stages, and `pad`, against the same steps in plain Python."""

import numpy as np
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

import sluice
from service_support import client_of, infer, status_of, write_config
from sluice_tools import chains, hub
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon


def check_everywhere(source, requests, expected):
    with sluice.Pipeline(source) as pipeline, Daemon(source, "--name=m") as daemon:
        for answers in (pipeline.map(requests), infer_all(daemon.address, "m", requests, 16)):
            for answer, wanted in zip(answers, expected, strict=True):
                assert_same(answer, wanted)
        return status_of(daemon, "m")


@pytest.mark.parametrize("network", ["seeded_chain", "pretrained"])
def test_jpeg_to_labels(network, tmp_path):
    source = chains.prepare_images(tmp_path, pretrained=network == "pretrained")
    pictures = [
        chains.jpeg(seed, size) for seed, size in enumerate([(640, 480), (90, 500), (224, 224), (33, 17)] * 2)
    ]
    expected = list(map(chains.PlainImages(tmp_path), pictures))
    assert len({answer["scores"][0, 0] for answer in expected}) == len(pictures)
    check_everywhere(source, [{"jpeg": np.array([data], object)} for data in pictures], expected)
    with Daemon(source, "--name=m", "--device=cpu") as daemon, client_of(daemon, tritonclient.http) as client:
        for broken in (b"", b"GIF89a", pictures[0][:5000]):
            with pytest.raises(InferenceServerException, match="not a whole JPEG") as caught:
                infer(client, "m", {"jpeg": np.array([broken], object)})
            assert caught.value.status() == "400"
        both = infer(client, "m", {"jpeg": np.array(pictures[:2], object)}).as_numpy("labels")
        assert both.tolist() == [answer["labels"][0].tolist() for answer in expected[:2]]


def test_strings_to_embeddings_with_minilm(tmp_path):
    source = chains.prepare_texts(tmp_path)
    texts = ["", "A cat sat on the mat. " * 20, *map(chains.few_words, range(100))]
    requests = [{"text": np.array([text.encode()], object)} for text in texts]
    status = check_everywhere(source, requests, list(map(chains.PlainTexts(tmp_path), texts)))
    assert status["batches"] < len(texts)


def test_padded_minilm_batches_unequal_texts(tmp_path):
    random = np.random.default_rng(0)
    requests = [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in (random.integers(1000, 30000, (1, length)) for length in random.integers(5, 63, 300))
    ]
    requests[7]["attention_mask"][:] = 0
    settings = {"source": hub.minilm(), "max_batch": 16, "pad": dict.fromkeys(requests[0], 0)}
    with Daemon("--config", write_config(tmp_path, {"m": settings})) as daemon:
        answers = infer_all(daemon.address, "m", requests, 16)
        status = status_of(daemon, "m")
    assert status["batch_rows"] / status["batches"] > 2
    for answer, wanted in zip(answers, map(Reference(hub.minilm()), requests), strict=True):
        assert_same(answer, wanted)
