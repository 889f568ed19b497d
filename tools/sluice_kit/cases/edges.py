"""Small models that the CUDA provider, left alone, gets wrong, and the loss of a GPU's process."""

import os
import signal
from pathlib import Path

import numpy as np

from sluice_kit import checks, client, daemons
from sluice_kit.case import Context
from sluice_kit.client import Tensors
from sluice_kit.small_models import floats, saved


def weight_as_output(context: Context) -> None:
    """A copy of `w` that is not ordered with the run before can land on that run's scratch."""
    graph = """g (float[256,256] x) => (float[256,256] y, float[256,256] w) {
        a = MatMul(x, v)  b = Tanh(a)  c = MatMul(b, v)  y = Tanh(c) }"""
    model = saved(context, graph, v=floats(0, 256, 256) / 16, w=floats(1, 256, 256))
    requests = [{"x": floats(seed, 256, 256)} for seed in range(2, 202)]
    with daemons.serve_whole(context, model) as daemon:
        answers = client.infer_all(daemon.address, requests, clients=16)
    context.note(checks.compare(context, answers, checks.on_cpu(model, requests)))


def assert_refuses(context: Context, model: Path, bad: Tensors, good: Tensors) -> None:
    with daemons.serve_whole(context, model) as daemon:
        try:
            client.infer(daemon.address, bad)
        except client.RefusedError as refusal:
            if refusal.status != 400:
                raise
        else:
            raise AssertionError("the request was answered")
        answer = client.infer(daemon.address, good)
    context.note(f"400, then {checks.compare(context, [answer], checks.on_cpu(model, [good]))}")


def index_out_of_range(context: Context) -> None:
    graph = "g (int64[2] i) => (float[2,8] y) { y = Gather(table, i) }"
    model = saved(context, graph, table=floats(0, 10, 8))
    assert_refuses(context, model, bad={"i": np.array([3, 10])}, good={"i": np.array([9, -10])})


def divisor_of_zero(context: Context) -> None:
    model = saved(context, "g (int64[2] a, int64[2] b) => (int64[2] y) { y = Div(a, b) }")
    a = np.array([12, -35])
    assert_refuses(context, model, bad={"a": a, "b": np.array([3, 0])}, good={"a": a, "b": np.array([3, 5])})


def worker_killed(context: Context) -> None:
    """A new worker gets a new CUDA context, which is also what mends a sticky error."""
    model = saved(
        context, "g (float[4,256] x) => (float[4,256] y) { y = MatMul(x, v) }", v=floats(0, 256, 256)
    )
    request = {"x": floats(1, 4, 256)}
    with daemons.serve_whole(context, model) as daemon:
        client.infer(daemon.address, request)
        os.kill(int(daemon.processes()[1].name), signal.SIGKILL)
        answer = client.infer(daemon.address, request)
    context.note(checks.compare(context, [answer], checks.on_cpu(model, [request])))
