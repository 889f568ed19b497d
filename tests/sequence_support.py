"""Models with state, and loops that they must equal."""

import queue

import numpy as np
import tritonclient.grpc

from service_support import SPINNING, client_of, post
from sluice_tools.client import Reference, assert_same, triton_inputs
from support import floats, parse, save

LSTM_STATE = {"h0": "h0_next", "c0": "c0_next", "h1": "h1_next", "c1": "c1_next"}
MODULUS = 1_000_003


def save_lstm(file, width=16):
    """Two layers, whose states have the batch on their second axis."""
    state = ", ".join(f"float[1,N,{width}] {{{name}}}" for name in LSTM_STATE)
    text = f"""g (float[T,N,8] x, {state.format(**{name: name for name in LSTM_STATE})})
        => (float[T,N,4] y, {state.format(**LSTM_STATE)}) <int64[1] one = {{1}}> {{
        a = MatMul(x, first)
        b, h0_next, c0_next = LSTM<hidden_size={width}>(a, w0, r0, , , h0, c0)  middle = Squeeze(b, one)
        d, h1_next, c1_next = LSTM<hidden_size={width}>(middle, w1, r1, , , h1, c1)  e = Squeeze(d, one)
        y = MatMul(e, last) }}"""
    shapes = {"first": (8, width), "last": (width, 4)} | dict.fromkeys(
        ["w0", "r0", "w1", "r1"], (1, 4 * width, width)
    )
    return save(
        parse(
            text, weights={name: floats(*shape, seed=i) / 2 for i, (name, shape) in enumerate(shapes.items())}
        ),
        file,
    )


def save_history(file):
    """Its state grows by a position with each request, as a decoder's cache does."""
    text = """g (float[N,1,64] x, float[N,past,64] seen) => (float[N,64] y, float[N,total,64] seen_next)
        <int64[1] one = {1}> { a = MatMul(x, w)  b = Tanh(a)  seen_next = Concat<axis=1>(seen, b)
        weighted = Mul(seen_next, b)  sum = ReduceSum<keepdims=0>(weighted, one)  y = MatMul(sum, w) }"""
    return save(parse(text, weights={"w": floats(64, 64) / 8}), file)


def save_digest(file, factor=31):
    """Its answer depends on every `x` so far, and on their order. `n` makes it slow, and an `i` above 1 makes it fail."""
    spin = SPINNING.split("{0}> {", 1)[1].removesuffix("}")
    text = f"""g (int64 n, int64[1] x, int64[1] i, int64[1] s) => (int64[1] digest, int64[1] s_next)
        <bool go = {{1}}, float start = {{1}}, int64 zero = {{0}}, int64 factor = {{{factor}}}, int64 modulus = {{{MODULUS}}}, int64[2] zeros = {{0, 0}}> {{
        scaled = Mul(s, factor)  sum = Add(scaled, x)  s_next = Mod(sum, modulus)
        {spin}
        late = Mul(y, zero)  checked = Gather(zeros, i)  both = Add(late, checked)  digest = Add(s_next, both) }}"""
    return save(text, file)


def digest_step(daemon, sequence, x, *, spin=0, fails=False, model="m", **parameters):
    """The status, and the digest or the error."""
    tensors = {"n": np.array(spin), "x": np.int64([x]), "i": np.int64([2 * fails])}
    status, reply = post(daemon, model, tensors, sequence_id=sequence, **parameters)
    return status, reply["outputs"][0]["data"][0] if status == 200 else reply["error"]


def loop_of(model, state, zeros):
    """Runs a sequence in plain ONNX Runtime."""
    reference = Reference(model)

    def answers(requests):
        held = zeros(requests[0])
        for request in requests:
            outputs = reference(request | held)
            held = {name: outputs.pop(output) for name, output in state.items()}
            yield outputs

    return answers


def lstm_loop(model):
    return loop_of(
        model,
        LSTM_STATE,
        lambda first: dict.fromkeys(LSTM_STATE, np.zeros((1, first["x"].shape[1], 16), np.float32)),
    )


def history_loop(model):
    return loop_of(
        model, {"seen": "seen_next"}, lambda first: {"seen": np.zeros((len(first["x"]), 0, 64), np.float32)}
    )


def cell_loop(requests):
    """The `cell` that TVM compiles, in NumPy."""
    first, own, recurrent, last = np.random.default_rng(0).normal(0, 0.4, (4, 8, 8)).astype(np.float32)
    h = np.zeros((1, 8), np.float32)
    for request in requests:
        h = np.tanh(np.maximum(request["x"] @ first.T, 0) @ own.T + h @ recurrent.T)
        yield {"output_0": h @ last.T}


def random_sequences(shape_of, count=64):
    random = np.random.default_rng(0)
    return [
        [
            {"x": random.normal(size=shape_of(number, step)).astype(np.float32)}
            for step in range(random.integers(1, 9))
        ]
        for number in range(count)
    ]


def interleaved(sequences):
    """Each request with its sequence's number and Triton's parameters, in a random order that keeps each sequence's."""
    turns = np.random.default_rng(1).permutation(
        [number for number, each in enumerate(sequences) for _ in each]
    )
    done = [0] * len(sequences)
    for number in map(int, turns):
        step, done[number] = done[number], done[number] + 1
        name = number + 1 if number % 2 else f"text {number}"
        yield (
            number,
            sequences[number][step],
            {
                "sequence_id": name,
                "sequence_start": step == 0,
                "sequence_end": done[number] == len(sequences[number]),
            },
        )


def stream(daemon, model, sequences):
    """Sends them all on one gRPC stream, without waiting for answers, and returns each sequence's."""
    turns, replies = list(interleaved(sequences)), queue.Queue()
    with client_of(daemon, tritonclient.grpc) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for _, request, parameters in turns:
            client.async_stream_infer(model, triton_inputs(request, protocol=tritonclient.grpc), **parameters)
        answers = [[] for _ in sequences]
        for number, _, _ in turns:
            if isinstance(reply := replies.get(timeout=120), Exception):
                raise reply
            answers[number].append(
                {each.name: reply.as_numpy(each.name) for each in reply.get_response().outputs}
            )
    return answers


def assert_each_equals_its_loop(answers, sequences, loop):
    for own, requests in zip(answers, sequences, strict=True):
        for answer, wanted in zip(own, loop(requests), strict=True):
            assert_same(answer, wanted, 2e-4)
