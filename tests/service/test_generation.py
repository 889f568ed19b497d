"""Tiny decoders of each kind, against NumPy: whole, in stages, over hosts, and with faults."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from generation_support import (
    DECODER,
    add_tokenizer,
    assert_all_are_greedy,
    complete,
    openai_client,
    random_jobs,
    run_jobs,
    text_of,
)
from remote_support import Hosts, is_ready
from service_support import eventually, metrics_of, status_of, write_config
from sluice_tools.program import Daemon, sluice_json
from sluice_tools.tiny_decoder import END, KINDS, LAYERS, SIZE, TinyDecoder
from support import CPUS, call, needs_two_cpus, refusal, sluice

CUTS = ["--cut=x1", "--cut=x2"]
TOKEN_BYTES = LAYERS * 2 * SIZE * 4


@pytest.fixture(params=KINDS)
def model(request, tmp_path):
    return DECODER.save(tmp_path / "m", request.param)


def generation_of(daemon):
    return status_of(daemon, "m")["generation"]


@pytest.mark.parametrize(
    "flags",
    [
        [],
        pytest.param(["--stages=3"], marks=pytest.mark.threads),
        pytest.param(
            [f"--device=cpu:{cpu}" for cpu in CPUS[:2]], marks=[needs_two_cpus, pytest.mark.parsers]
        ),
    ],
    ids=["whole", "three stages", "replicas"],
)
def test_sequences_that_join_and_leave_get_their_own_tokens(model, flags):
    with Daemon(model, *flags) as daemon:
        assert_all_are_greedy(daemon, random_jobs(1))
        assert_all_are_greedy(
            daemon, [(prompt, count + 200, delay) for prompt, count, delay in random_jobs(16, most=100)]
        )
        figures = generation_of(daemon)
        assert (figures["rebuilds"], figures["sequences"], figures["cache_bytes"]) == (0, 0, 0)
        assert status_of(daemon, "m")["stages"][0]["runs"] < figures["generated_tokens"]


def test_a_decoder_in_fp16_generates(tmp_path):
    decoder = TinyDecoder(fp16=True)
    with Daemon(decoder.save(tmp_path / "m", KINDS[0]), CUTS[0]) as daemon:
        jobs = random_jobs(6)
        for (prompt, _, _), tokens in zip(jobs, run_jobs(daemon, jobs), strict=True):
            decoder.assert_is_greedy(prompt, tokens, tie=0.1)


def test_over_three_hosts_no_logits_cross(model, tmp_path):
    sluice("export", model, *CUTS, "-o", tmp_path / "bundle")
    jobs = random_jobs()
    with Hosts(tmp_path / "bundle") as hosts:
        front = hosts.start_all()
        assert_all_are_greedy(front, jobs)
        through_front, _ = hosts.traffic_of(lambda: assert_all_are_greedy(front, [([1], 300, 0)]))
        assert through_front / 300 < 2000


@pytest.fixture
def long_model(request, tmp_path):
    """Its streams last long enough to be interrupted."""
    decoder = TinyDecoder(context=1200)
    return decoder, decoder.save(tmp_path / "m", getattr(request, "param", KINDS[0]))


def assert_streams_survive(daemon, decoder, fault):
    """The daemon does not wait for its readers, so the fault comes before they have read more than a chunk."""
    prompts = [prompt for prompt, _, _ in random_jobs(6)]
    with openai_client(daemon) as client:
        list(complete(client, [1], 1, stream=True))  # the client's first call is slow
        streams = [complete(client, prompt, 1000, stream=True) for prompt in prompts]
        firsts = [next(stream) for stream in streams]
        fault()
        for prompt, first, stream in zip(prompts, firsts, streams, strict=True):
            tokens = [token for chunk in [first, *stream] for token in chunk.choices[0].token_ids]
            assert len(tokens) == 1000
            decoder.assert_is_greedy(prompt, tokens)
    assert generation_of(daemon)["rebuilds"] > 0


@pytest.mark.parametrize("long_model", KINDS, indirect=True)
def test_streams_go_on_when_a_host_is_killed(long_model, tmp_path):
    decoder, model = long_model
    sluice("export", model, *CUTS, "-o", tmp_path / "bundle")
    with Hosts(tmp_path / "bundle", {"stage1": 2}) as hosts:
        assert_streams_survive(hosts.start_all(), decoder, hosts.daemons["stage1", 0].kill)


@pytest.mark.threads
def test_streams_wait_for_a_host_to_restart(long_model, tmp_path):
    decoder, model = long_model
    sluice("export", model, CUTS[0], "-o", tmp_path / "bundle")
    with Hosts(tmp_path / "bundle") as hosts:
        front = hosts.start_all()

        def restart():
            hosts.daemons["stage1", 0].kill()
            eventually(lambda: not is_ready(front))
            assert call(front, "/v1/completions", {"model": "m", "prompt": [1]})[0] == 503
            hosts.start("stage1")

        assert_streams_survive(front, decoder, restart)


def test_streams_go_on_when_the_worker_is_killed(long_model):
    decoder, model = long_model
    with Daemon(model, *CUTS) as daemon:
        worker = status_of(daemon, "m")["worker_pid"]
        assert_streams_survive(daemon, decoder, lambda: os.kill(worker, signal.SIGKILL))


def test_a_reload_lets_streams_finish_on_their_own_version(long_model, tmp_path):
    decoder, model = long_model
    newer = TinyDecoder(seed=1)
    with Daemon(model) as daemon, openai_client(daemon) as client:
        chunks = complete(client, [5, 6], 1000, stream=True)
        newer.save(model, KINDS[1])
        sluice("reload", daemon.address)
        decoder.assert_is_greedy([5, 6], [token for chunk in chunks for token in chunk.choices[0].token_ids])
        assert_all_are_greedy(daemon, random_jobs(2), newer)


def test_sequences_make_way_when_the_cache_is_full(model, tmp_path):
    limit = 2 * 400 * TOKEN_BYTES
    with Daemon("--config", write_config(tmp_path, {"m": {"source": model, "max_state": limit}})) as daemon:
        worker = status_of(daemon, "m")["worker_pid"]
        with ThreadPoolExecutor() as pool:
            os.kill(worker, signal.SIGSTOP)  # so that all grow together
            jobs = pool.submit(
                assert_all_are_greedy, daemon, [(prompt, 300, 0) for prompt, _, _ in random_jobs(8, 60)]
            )
            eventually(lambda: sum(map(generation_of(daemon).get, ["sequences", "waiting"])) == 8)
            os.kill(worker, signal.SIGCONT)
            while not jobs.done():
                assert generation_of(daemon)["cache_bytes"] <= limit
            jobs.result()
        metrics = metrics_of(daemon)
    assert metrics["sluice_cache_rebuilds_total", "m"] > 0
    assert metrics["sluice_time_to_first_token_seconds_count", "m"] == 8
    assert metrics["sluice_time_between_tokens_seconds_count", "m"] == 8 * 299
    assert metrics["sluice_cache_limit_bytes", "m"] == limit


@pytest.mark.parametrize(
    "settings",
    [{"temperature": 1.5}, {"temperature": 2, "top_k": 5}, {"temperature": 2, "top_p": 0.6}],
    ids=str,
)
def test_sampling_follows_the_logits_and_the_seed(settings, tmp_path):
    prompt, draws = [3, 1, 4], 64 * 30
    logits = DECODER.logits(prompt)[-1] / settings["temperature"]
    expected = np.exp(logits - logits.max())
    order = np.argsort(-expected)
    expected[order[settings.get("top_k", len(order)) :]] = 0
    expected[
        order[1 + np.searchsorted(np.cumsum(expected[order]) / expected.sum(), settings.get("top_p", 2)) :]
    ] = 0
    expected *= draws / expected.sum()

    with Daemon(DECODER.save(tmp_path / "m", KINDS[0])) as daemon, openai_client(daemon) as client:

        def sample(count, seed, n=1):
            return [
                choice.token_ids
                for choice in complete(client, prompt, count, extra=settings, seed=seed, n=n).choices
            ]

        counts = np.bincount(
            [first for seed in range(30) for (first,) in sample(1, seed, 64)], minlength=len(logits)
        )
        assert sample(40, 7) == sample(40, 7, n=5)[:1] != sample(40, 8)
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


def test_generate_continues_ids_text_and_chats(model):
    def generate(*flags):
        return sluice_json("generate", model, "--max-tokens=30", *flags)

    answer = generate("--prompt=1, 2 3")
    DECODER.assert_is_greedy([1, 2, 3], answer["tokens"])
    assert answer["text"].split() == [str(token) for token in answer["tokens"] if token != END]
    assert "is not a token id" in refusal("generate", model, "--prompt=hello", code=2)

    add_tokenizer(model)
    answer = generate("--prompt=héllo", "--stages=2")
    DECODER.assert_is_greedy(list("héllo".encode()), answer["tokens"])
    assert answer["text"] == text_of(answer["tokens"])
    DECODER.assert_is_greedy([256, *b"user: hi", END, 256], generate("--prompt=hi", "--chat")["tokens"])


def test_token_ids_need_no_python(model, monkeypatch):
    monkeypatch.setenv("SLUICE_PYTHON", "/no/python")
    add_tokenizer(model)
    DECODER.assert_is_greedy([7], sluice_json("generate", model, "--prompt=7", "--token-ids")["tokens"])
    assert "numpy, tokenizers and jinja2" in refusal("generate", model, "--prompt=hello")


def test_a_bundle_keeps_the_language_model(model, tmp_path):
    plan = sluice_json(
        "partition",
        add_tokenizer(model),
        "--stages=3",
        "--memory=1MiB",
        "--context=100",
        "-o",
        tmp_path / "b",
    )
    assert sum(len(stage["state"]) for stage in plan["stages"]) == 2 * LAYERS
    sluice("export", tmp_path / "b", "-o", tmp_path / "copy")
    answer = sluice_json("generate", tmp_path / "copy", "--prompt=a", "--max-tokens=500", "--temperature=0")
    DECODER.assert_is_greedy([97], answer["tokens"])
    assert len(answer["tokens"]) == 99 or answer["tokens"][-1] == END
    assert "is a language model" in refusal("run", tmp_path / "copy", code=2)


def test_a_cut_after_a_cache_keeps_its_attention_beside_it(model, tmp_path):
    sluice("export", add_tokenizer(model), "--cut=present.0.value", "-o", tmp_path / "b")
    answer = sluice_json("generate", tmp_path / "b", "--prompt=a", "--max-tokens=5")
    DECODER.assert_is_greedy([97], answer["tokens"])


def test_a_bare_decoder_is_cut_without_flags_and_keeps_its_inputs(model, tmp_path):
    plan = sluice_json("partition", model / "model.onnx", "--stages=2", "-o", tmp_path / "b")
    assert [each["name"] for each in plan["inputs"]] == [
        each.name for each in onnx.load(model / "model.onnx").graph.input
    ]
    assert "language" not in plan


def test_the_profile_has_the_tokens_figures(model, tmp_path):
    profile = sluice_json(
        "profile",
        model,
        *CUTS,
        "--seconds=0.2",
        "--concurrency=4",
        "--ops",
        "--html",
        tmp_path / "report.html",
    )
    figures = profile["generation"]
    assert (
        min(
            figures["tokens_per_second"],
            figures["first_token_ms"]["min"],
            figures["between_tokens_ms"]["max"],
        )
        > 0
    )
    assert [0 <= stage["idle"] <= 1 for stage in profile["stages"]] == [True] * 3
    assert profile["operators"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda graph: setattr(
                next(n for n in graph.node if "present.1.key" in n.output), "op_type", "PagedAttention"
            ),
            "'PagedAttention', a kind of attention",
        ),
        (
            lambda graph: graph.input.append(onnx.helper.make_tensor_value_info("use_cache_branch", 9, [1])),
            "its input 'use_cache_branch'",
        ),
        (lambda graph: graph.output.pop(0), "no output logits"),
    ],
)
def test_an_unknown_decoder_is_refused_by_name(model, change, message):
    written = onnx.load(model / "model.onnx")
    change(written.graph)
    onnx.save(written, model / "model.onnx")
    assert message in refusal("generate", model, "--prompt=1")
