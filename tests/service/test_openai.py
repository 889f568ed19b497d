"""OpenAI's own client against a tiny decoder whose tokens are bytes."""

import json
import socket
import ssl

import httpx
import openai
import pytest

from generation_support import DECODER, START, add_tokenizer, complete, openai_client, text_of
from service_support import eventually, post, save_adder, status_of, write_certificate, write_config
from sluice_tools.program import Daemon
from sluice_tools.tiny_decoder import END, KINDS, TinyDecoder
from support import call, connect, floats

pytestmark = pytest.mark.parsers

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Grüß dich"}]},
]
CHAT = [START, *b"system: Be brief.", END, START, *"user: Grüß dich".encode(), END, START]
ESCAPE = "{{ messages.__class__.__init__.__globals__ if messages[0].content == 'out' else raise_exception('no, thanks') }}"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    endless = TinyDecoder(context=100_000).save(folder / "endless", KINDS[0])
    models = {
        "m": {"source": add_tokenizer(DECODER.save(folder / "m", KINDS[0]))},
        "strict": {"source": add_tokenizer(DECODER.save(folder / "strict", KINDS[1]), ESCAPE)},
        "endless": {"source": endless, "max_sequences": 1, "queue": 0},
        "hurried": {"source": endless, "timeout": "300ms"},
        "add": {"source": save_adder(1, folder / "add.onnx")},
    }
    with Daemon("--config", write_config(folder, models)) as running:
        yield running


@pytest.fixture
def client(daemon):
    with openai_client(daemon) as opened:
        yield opened


def test_the_list_has_the_language_models(client):
    assert [model.id for model in client.models.list()] == ["m", "strict", "endless", "hurried"]
    assert client.models.retrieve("m").id == "m"
    for ask in (lambda: client.models.retrieve("add"), lambda: complete(client, "a", 1, model="n")):
        with pytest.raises(openai.NotFoundError):
            ask()


def test_a_completion_has_text_usage_and_a_reason(client):
    reply = complete(client, ["héllo", "b"], 40, n=2, presence_penalty=0, logit_bias={}, user="u")
    for choice, prompt in zip(reply.choices, ["héllo", "héllo", "b", "b"], strict=True):
        DECODER.assert_is_greedy(list(prompt.encode()), choice.token_ids)
        assert (choice.text, choice.finish_reason) == (text_of(choice.token_ids), "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (
        7,
        160,
        167,
    )


def test_an_end_token_or_the_context_ends_it(client):
    choices = complete(client, [[token] for token in range(40)], 9999, extra={"ignore_eos": False}).choices
    assert {choice.finish_reason for choice in choices} == {"stop", "length"}
    for choice in choices:
        assert END not in choice.token_ids[:-1]
        assert choice.token_ids[-1] == END if choice.finish_reason == "stop" else len(choice.token_ids) == 511


def test_a_chat_follows_its_template_whole_and_streamed(client):
    options = {
        "model": "m",
        "messages": MESSAGES,
        "temperature": 0,
        "max_completion_tokens": 50,
        "extra_body": {"return_token_ids": True},
    }
    reply = client.chat.completions.create(**options)
    (choice,) = reply.choices
    DECODER.assert_is_greedy(CHAT, choice.token_ids)
    assert (choice.message.role, choice.message.content, reply.usage.prompt_tokens) == (
        "assistant",
        text_of(choice.token_ids),
        len(CHAT),
    )

    *chunks, last = client.chat.completions.create(
        **options, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == choice.message.content
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == (
        "assistant",
        choice.finish_reason,
    )
    assert (last.choices, last.usage) == ([], reply.usage)


@pytest.mark.threads
def test_streams_split_no_character(client):
    characters = set()
    for seed in range(6):
        chunks = [
            chunk.choices[0] for chunk in complete(client, "a", 300, stream=True, temperature=2, seed=seed)
        ]
        text = "".join(chunk.text for chunk in chunks)
        assert text == text_of([token for chunk in chunks for token in chunk.token_ids])
        characters |= set(text)
    assert any("\x7f" < character < "\ufffd" for character in characters)


@pytest.mark.threads
@pytest.mark.parametrize("stream", [False, True])
def test_it_ends_before_the_first_stop_string(client, stream):
    options = {"temperature": 2, "seed": 1}
    whole = complete(client, "a", 300, **options).choices[0]
    for start in range(0, 200, 23):
        stops = ["never", whole.text[start : start + 3], whole.text[start - 2 : start] + "~~~"]
        reply = complete(client, "a", 300, stop=stops, stream=stream, **options)
        choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
        assert "".join(choice.text for choice in choices) == whole.text[: whole.text.index(stops[1])]
        tokens = [token for choice in choices for token in choice.token_ids]
        assert (choices[-1].finish_reason, tokens) == ("stop", whole.token_ids[: len(tokens)])
        assert stops[1] in text_of(tokens)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"frequency_penalty": 0.5}, "'frequency_penalty' is not supported"),
        ({"logprobs": 0}, "'logprobs' is not supported"),
        ({"echo": True}, "'echo' is not supported"),
        ({"mirostat": 1}, "'mirostat' is not supported"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"n": 10**9}, "64 choices"),
        ({"n": 64, "prompt": [1] * 10**5}, "fewer choices"),
        ({"stop": ["a"] * 100}, "stop"),
        ({"prompt": "a" * 512}, "context of 512"),
        ({"prompt": "a" * 10**6}, "context of 512"),
        ({"prompt": ""}, "no tokens"),
        ({"prompt": []}, "no tokens"),
        ({"prompt": [258]}, "the token 258"),
        ({"prompt": [-1]}, "the token -1"),
        ({"prompt": {"a": 1}}, "prompt"),
        ({"model": "add"}, "no language model"),
        ({"model": "endless"}, "takes token ids alone"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_bad_request_gets_a_400(client, body, message, stream):
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        client.completions.create(model="m", prompt="a", stream=stream, extra_body=body)
    assert refusal.value.type == "invalid_request_error"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"messages": []}, "is empty"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a"}}]}]},
            "only text",
        ),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "'tools'"),
        ({"response_format": {"type": "json_object"}}, "'response_format'"),
        ({"model": "strict"}, "no, thanks"),
        ({"model": "strict", "messages": [{"role": "user", "content": "out"}]}, "unsafe"),
    ],
)
def test_a_bad_chat_gets_a_400(client, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        client.chat.completions.create(**{"model": "m", "messages": MESSAGES} | options)


def test_tensors_are_refused(daemon):
    status, reply = post(daemon, "m", {"input_ids": floats(1, 1)})
    assert (status, "/v1/completions" in reply["error"]) == (400, True)


@pytest.mark.threads
@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_frees_the_sequence(daemon, client, stream):
    body = json.dumps(
        {"model": "endless", "prompt": [1], "max_tokens": 99_999, "ignore_eos": True, "stream": stream}
    )
    cancelled = status_of(daemon, "endless")["requests"]["cancelled"]
    with connect(daemon) as connection:
        connection.sendall(
            f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        eventually(lambda: status_of(daemon, "endless")["state_bytes"] > 0)
        with pytest.raises(openai.InternalServerError, match="queue of 0 is full"):
            complete(client, [1], 1, model="endless")
    eventually(lambda: status_of(daemon, "endless")["sequences"] == 0)
    eventually(lambda: status_of(daemon, "endless")["requests"]["cancelled"] == cancelled + 1)


def test_a_deadline_ends_a_stream_with_an_error(client):
    with pytest.raises(openai.APIError, match="deadline"):
        list(complete(client, [1], 99_999, model="hurried", stream=True))


def test_an_old_client_that_stops_sending_gets_its_whole_stream(daemon):
    body = json.dumps({"model": "m", "prompt": "a", "max_tokens": 100, "stream": True})
    with connect(daemon) as connection:
        connection.sendall(
            f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        connection.shutdown(socket.SHUT_WR)
        head, _, events = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200")
    *chunks, done = (event.removeprefix(b"data: ") for event in events.split(b"\n\n")[:-1])
    assert (done, {json.loads(chunk)["object"] for chunk in chunks}) == (b"[DONE]", {"text_completion"})


def test_the_live_view_has_the_tokens_figures(daemon, client):
    complete(client, "a", 5)
    figures = call(daemon, "/sluice/report")[1]["models"][0]["generation"]
    assert (
        min(figures["first_token_ms"]["max"], figures["between_tokens_ms"]["max"], figures["max_cache_bytes"])
        > 0
    )


def test_tokens_and_tls_apply(tmp_path):
    certificate = write_certificate(tmp_path)
    (tmp_path / "tokens").write_text("secret")
    flags = [
        f"--tokens={tmp_path / 'tokens'}",
        f"--tls-certificate={certificate}",
        f"--tls-key={tmp_path / 'tls.key'}",
    ]
    with (
        Daemon(DECODER.save(tmp_path / "m", KINDS[0]), *flags) as daemon,
        httpx.Client(verify=ssl.create_default_context(cafile=certificate)) as http,
    ):
        client = openai_client(daemon, base_url=f"https://{daemon.address}/v1", http_client=http)
        for ask in (client.models.list, lambda: complete(client, [1], 1)):
            with pytest.raises(openai.AuthenticationError):
                ask()
        chunks = complete(client.with_options(api_key="secret"), [1], 20, stream=True)
        DECODER.assert_is_greedy([1], [token for chunk in chunks for token in chunk.choices[0].token_ids])
