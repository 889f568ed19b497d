"""What the tests of language models share."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import tokenizers

from sluice_tools.tiny_decoder import END, TinyDecoder

DECODER = TinyDecoder()
TEMPLATE = "{% for m in messages %}{{ bos_token }}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}{{ bos_token }}{% endif %}"
START = 256


def add_tokenizer(folder, template=TEMPLATE):
    """Each byte is the token of its value, so most characters span several."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(byte): byte for byte in visible} | {chr(256 + i): byte for i, byte in enumerate(others)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    written = {
        "version": "1.0",
        "added_tokens": [{"id": START, "content": "<s>", **flags}, {"id": END, "content": "</s>", **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(written))
    assert tokenizers.Tokenizer.from_file(folder / "tokenizer.json").compile().encode("é").ids == [195, 169]
    settings = {"chat_template": template, "bos_token": "<s>", "eos_token": {"content": "</s>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    return folder


def text_of(tokens):
    return bytes(token for token in tokens if token < START).decode(errors="replace")


def openai_client(daemon, **options):
    return openai.OpenAI(
        **{"base_url": f"http://{daemon.address}/v1", "api_key": "none", "max_retries": 0, "timeout": 120}
        | options
    )


def complete(client, prompt, max_tokens, model="m", extra=None, **options):
    """Greedy, and past any end token, unless the options say otherwise."""
    body = {"return_token_ids": True, "ignore_eos": True} | (extra or {})
    return client.completions.create(
        model=model, prompt=prompt, max_tokens=max_tokens, extra_body=body, **{"temperature": 0} | options
    )


def random_jobs(count=16, longest=200, most=60):
    """Each has a prompt, a number of tokens, and a delay."""
    random = np.random.default_rng(0)
    lengths = [1, 2, 64, 65, *random.integers(1, longest, count)][:count]
    return [
        (random.integers(0, END, length).tolist(), int(random.integers(1, most)), random.uniform(0, 0.1))
        for length in lengths
    ]


def run_jobs(daemon, jobs):
    def run(job):
        prompt, count, delay = job
        time.sleep(delay)
        return complete(client, prompt, count).choices[0].token_ids

    with openai_client(daemon) as client, ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def assert_all_are_greedy(daemon, jobs, decoder=DECODER):
    for (prompt, count, _), tokens in zip(jobs, run_jobs(daemon, jobs), strict=True):
        assert len(tokens) == count
        decoder.assert_is_greedy(prompt, tokens)
