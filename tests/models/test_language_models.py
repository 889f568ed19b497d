"""Pretrained language models from both exporters, against transformers."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers

from generation_support import complete, openai_client, random_jobs, run_jobs
from remote_support import Hosts
from service_support import eventually, status_of
from sluice_tools.program import ROOT, Daemon, sluice_json
from support import sluice

MODELS = ROOT / "build/models"
PYTORCH = ROOT / "build/export-env"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROSE = (ROOT / "LICENSE").read_text()
TIE = 1e-3


def jobs_for(model):
    """Passages of unlike lengths, which start at unlike times."""
    tokenizer = tokenizers.Tokenizer.from_file(model / "tokenizer.json").compile()
    tokens = [int(token) for token in tokenizer.encode(" ".join(PROSE.split())).ids]
    return [
        (tokens[100 * i : 100 * i + len(prompt)], 8 + count, 30 * delay)
        for i, (prompt, count, delay) in enumerate(random_jobs(16, most=40))
    ]


@pytest.mark.parametrize(
    ("export", "name"),
    [
        ("smollm2-genai", SMOLLM2),
        ("smollm2-optimum", SMOLLM2),
        ("distilgpt2-optimum", "distilbert/distilgpt2"),
    ],
)
def test_greedy_tokens_are_those_of_transformers(export, name, tmp_path):
    model, bundle = MODELS / export, tmp_path / "m"
    jobs, answers = jobs_for(model), set()

    def ask(daemon):
        for some in (jobs[4:5], jobs):
            for (prompt, count, _), tokens in zip(some, run_jobs(daemon, some), strict=True):
                assert len(tokens) == count
                answers.add((tuple(prompt), tuple(tokens)))
        assert status_of(daemon, "m")["generation"]["rebuilds"] == 0

    with Daemon(model, "--name=m") as daemon:
        ask(daemon)
    sluice("partition", model, "--stages=3", "-o", bundle)
    with Daemon(bundle) as daemon:
        ask(daemon)
    with Hosts(bundle) as hosts:
        ask(hosts.start_all())

    shortfalls = json.loads(
        subprocess.check_output(
            [PYTORCH / "bin/python", "-m", "sluice_tools.judge_tokens", name],
            input=json.dumps(list(answers)).encode(),
            env=os.environ | {"LD_LIBRARY_PATH": str(PYTORCH / "lib")},
        )
    )
    print(
        f"{len(answers)} distinct answers to {len(jobs)} prompts; the largest shortfall is {max(shortfalls)}"
    )
    assert len(shortfalls) == len(answers)
    assert max(shortfalls) <= TIE


def test_a_killed_host_changes_no_stream(tmp_path):
    sluice("partition", MODELS / "smollm2-genai", "--stages=3", "-o", tmp_path / "m")
    prompts = [" ".join(PROSE.split()[200 * i : 210 * i + 5]) for i in range(8)]

    def stream(prompt):
        chunks = complete(client, prompt, 60, stream=True, temperature=0.8, seed=len(prompt))
        return "".join(chunk.choices[0].text for chunk in chunks)

    def figures():
        return status_of(front, "m")["generation"]

    with Hosts(tmp_path / "m", {"stage1": 2}) as hosts:
        front = hosts.start_all()
        with openai_client(front) as client, ThreadPoolExecutor(len(prompts)) as pool:
            expected = list(pool.map(stream, prompts))
            texts = pool.map(stream, prompts)
            eventually(lambda: figures()["generated_tokens"] > 80 * len(prompts))
            max(
                (hosts.daemons["stage1", replica] for replica in range(2)),
                key=lambda host: status_of(host, "stage1")["stages"][0]["runs"],
            ).kill()
            assert list(texts) == expected
        assert figures()["rebuilds"] > 0


@pytest.mark.parametrize("export", ["smollm2-genai", "smollm2-genai-int4", "smollm2-optimum"])
def test_a_chat_gets_its_answer(export):
    answer = sluice_json("generate", MODELS / export, "--chat", "--prompt=What is the capital of France?")
    assert "Paris" in answer["text"]
    assert answer["finish_reason"] == "stop"
