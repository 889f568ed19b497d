"""A language model whose layers are on the GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sluice_kit import client, daemons
from sluice_kit.case import Context
from sluice_tools.tiny_decoder import END, TinyDecoder

SEQUENCES = 8
TOKENS = 24
FP16_TIE = 0.1


def generate(kind: str, context: Context) -> None:
    fp16 = kind == "group-query"  # CUDA has no FP32 kernel for it
    decoder, random = TinyDecoder(fp16=fp16), np.random.default_rng(0)
    prompts = [random.integers(0, END, random.integers(1, 150)).tolist() for _ in range(SEQUENCES)]
    with daemons.serve_whole(context, decoder.save(context.folder / "decoder", kind)) as daemon:

        def complete(prompt: list[int]) -> list[int]:
            request = {"model": client.MODEL, "prompt": prompt, "max_tokens": TOKENS, "temperature": 0}
            reply = client.call(daemon.address, "/v1/completions", request | {"ignore_eos": True})
            tokens: list[int] = reply["choices"][0]["token_ids"]
            return tokens

        with ThreadPoolExecutor(SEQUENCES) as pool:
            answers = list(pool.map(complete, prompts))
    assert [len(tokens) for tokens in answers] == [TOKENS] * SEQUENCES
    if context.options.rehearse:
        context.note("not compared in a rehearsal")
        return
    for prompt, tokens in zip(prompts, answers, strict=True):
        decoder.assert_is_greedy(prompt, tokens, tie=FP16_TIE if fp16 else 1e-3)
    context.note(f"{SEQUENCES} sequences have NumPy's tokens")
