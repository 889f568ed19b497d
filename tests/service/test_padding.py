"""`pad`: requests of unequal length share a batch, and each gets the answer that it gets alone."""

import numpy as np
import pytest

from service_support import status_of, write_config
from sluice_tools.client import Reference, assert_same, infer_all
from sluice_tools.program import Daemon
from support import floats, parse, refusal, save

HEAD = "g (int64[N,L] ids, float[N,L] mask) => (float[N,L,8] states, float[N,L,L] weights, float[N,8] pooled)"
ATTENTION = """<int64[1] one = {1}, int64[1] two = {2}, float unit = {1}, float low = {-1e30}> {
    x = Gather(table, ids)  keys = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, keys)
    hidden = Sub(unit, mask)  penalty = Mul(hidden, low)  row = Unsqueeze(penalty, one)  masked = Add(scores, row)
    weights = Softmax<axis=-1>(masked)  states = MatMul(weights, x)
    column = Unsqueeze(mask, two)  kept = Mul(states, column)  pooled = ReduceSum<keepdims=0>(kept, one) }"""


def configure(folder, body=ATTENTION, **settings):
    model = save(parse(HEAD + body, weights={"table": floats(50, 8) / 2}), folder / "m.onnx")
    settings = {
        "source": model,
        "max_batch": 8,
        "max_batch_delay": "5ms",
        "pad": {"ids": 0, "mask": 0},
    } | settings
    return model, write_config(folder, {"m": settings})


def check_answers(model, config):
    """Some masks hide a part of a row, or all of it."""
    random = np.random.default_rng(0)
    requests = []
    for rows, length in zip(random.integers(1, 4, 300), random.integers(1, 25, 300), strict=True):
        mask = random.random((rows, length)) >= random.choice([0, 0, 0, 0, 0, 0, 0.3, 1])
        requests.append({"ids": random.integers(0, 50, mask.shape), "mask": mask.astype(np.float32)})
    with Daemon("--config", config) as daemon:
        answers = infer_all(daemon.address, "m", requests, 16)
        status = status_of(daemon, "m")
    for answer, wanted in zip(answers, map(Reference(model), requests), strict=True):
        assert_same(answer, wanted)
    return status


@pytest.mark.parsers
@pytest.mark.threads
def test_answers_are_trimmed_on_every_axis_of_the_length(tmp_path):
    status = check_answers(*configure(tmp_path, max_batch_delay="500ms"))  # however slow the client is
    assert "not padded" not in status["plan"]
    assert status["batches"] < 220


@pytest.mark.parametrize(
    ("body", "settings"),
    [(ATTENTION.replace("ReduceSum", "ReduceMean"), {}), (ATTENTION, {"pad": {"ids": 0, "mask": 1}})],
    ids=["a mean over the padding", "the wrong value"],
)
def test_padding_that_changes_an_answer_is_not_used(tmp_path, body, settings):
    assert (
        "not padded: padding changes its answer"
        in check_answers(*configure(tmp_path, body, **settings))["plan"]
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "(int64[N] y) <int64[1] one = {1}> { x = Gather(table, ids)  mean = ReduceMean<keepdims=0>(x, one)"
            "  y = ArgMax<axis=1, keepdims=0>(mean) }",
            "give it a real `sample`",
        ),
        (
            "(float[N] y) <int64[1] one = {1}, int64[1] from = {-128}, int64[1] to = {99999}> { x = Cast<to=1>(ids)"
            "  last = Slice(x, from, to, one)  y = ReduceSum<keepdims=0>(last, one) }",
            "padding changes its answer",
        ),
    ],
    ids=["a label", "only at great lengths"],
)
def test_a_change_that_seldom_shows_is_not_risked(tmp_path, text, reason):
    model = save(
        parse("g (int64[N,L] ids) => " + text, weights={"table": floats(50, 8)}), tmp_path / "m.onnx"
    )
    config = write_config(tmp_path, {"m": {"source": model, "max_batch": 8, "pad": {"ids": 0}}})
    with Daemon("--config", config) as daemon:
        assert reason in status_of(daemon, "m")["plan"]


@pytest.mark.parametrize(
    ("pad", "message"),
    [
        ({"ids": 0}, "input 'mask' is as long as 'ids'"),
        ({"idz": 0}, "did you mean 'ids'"),
        ({"ids": 0.5, "mask": 0}, "cannot hold 0.5"),
        ({"ids": "zero", "mask": 0}, "not a number"),
    ],
)
def test_a_mistake_is_refused(tmp_path, pad, message):
    error = refusal("check", configure(tmp_path, pad=pad)[1])
    assert "daemon.yaml:" in error
    assert message in error
