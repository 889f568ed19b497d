"""State that stays on the GPU from one request to the next."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sluice_kit import checks, client, daemons
from sluice_kit.case import Context
from sluice_kit.client import Tensors
from sluice_kit.small_models import floats, saved

SEQUENCES = 16
STEPS = 12


def interleaved_sequences(context: Context) -> None:
    """A state whose buffer is reused too early gives one sequence another's values."""
    graph = """g (float[1,256] x, float[1,256] h) => (float[1,256] y, float[1,256] h_next) {
        a = MatMul(h, v)  b = Add(a, x)  h_next = Tanh(b)  y = MatMul(h_next, v) }"""
    weights = floats(0, 256, 256) / 16
    model = saved(context, graph, v=weights)
    inputs = floats(1, SEQUENCES, STEPS, 1, 256)
    expected = []
    for steps in inputs:
        state = np.zeros((1, 256), np.float32)
        for x in steps:
            state = np.tanh(state @ weights + x)
            expected.append({"y": state @ weights})

    with daemons.serve_whole(context, model, state={"h": "h_next"}) as daemon:

        def run(number: int) -> list[Tensors]:
            return [
                client.infer(daemon.address, {"x": x}, sequence_id=number + 1, sequence_start=step == 0)
                for step, x in enumerate(inputs[number])
            ]

        with ThreadPoolExecutor(SEQUENCES) as pool:
            answers = [answer for own in pool.map(run, range(SEQUENCES)) for answer in own]
    context.note(checks.compare(context, answers, expected))
