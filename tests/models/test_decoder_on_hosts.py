"""distilgpt2 as a plain model with state, over two hosts."""

import numpy as np
import tritonclient.grpc

from remote_support import Hosts
from service_support import client_of, infer
from sluice_tools.client import Reference, assert_same
from sluice_tools.program import ROOT, sluice_json

MODEL = ROOT / "build/models/distilgpt2-optimum/model.onnx"
STATE = {
    f"past_key_values.{layer}.{part}": f"present.{layer}.{part}"
    for layer in range(6)
    for part in ("key", "value")
}
LOGITS = 50257 * 4


def test_little_but_the_logits_crosses_at_any_context(tmp_path):
    flags = [f"--state={name}={output}" for name, output in STATE.items()]
    flags += [
        "--offline",
        "--device=grpc://127.0.0.1:1",
        "--device=grpc://127.0.0.1:2",
        "--memory=300MiB",
        "--stages=2",
    ]
    plan = sluice_json("partition", MODEL, *flags, "-o", tmp_path / "bundle")
    assert all(stage["state"] for stage in plan["stages"])
    tokens = np.random.default_rng(0).integers(0, 50257, (1, 1024))
    reference, empty = Reference(MODEL), dict.fromkeys(STATE, np.zeros((1, 12, 0, 64), np.float32))

    def request(first, end):
        return {
            "input_ids": tokens[:, first:end],
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(first, end)[None],
        }

    with Hosts(tmp_path / "bundle") as hosts, client_of(hosts.start_all(), tritonclient.grpc) as client:
        for context in (10, 1000):
            infer(client, "m", request(0, context), sequence_id=1, sequence_start=True)
            answers = []

            def decode(context=context, answers=answers):
                answers += [
                    infer(client, "m", request(at, at + 1), sequence_id=1)
                    for at in range(context, context + 20)
                ]

            each = sum(hosts.traffic_of(decode)) / 20 - LOGITS
            print(f"at a context of {context}: {each:.0f} bytes for each token")
            assert 0 < each < 16_000
            expected = reference(request(0, context + 20) | empty)["logits"][:, -1:]
            assert_same({"logits": answers[-1].as_numpy("logits")}, {"logits": expected})
