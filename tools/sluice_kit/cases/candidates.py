"""What the planner may choose on a GPU. Each is forced, checked, and timed beside the plain run."""

import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sluice_kit import checks, client, daemons, networks
from sluice_kit.case import Context
from sluice_kit.cases.benchmark import Race
from sluice_kit.cases.placements import CLIENTS, PASSES, requests_and_answers
from sluice_kit.host import GPU
from sluice_kit.peers import Served
from sluice_tools.program import sluice_json

NETWORK = "resnet50"
TOLERANCE = 0.02


class Candidate(NamedTuple):
    keys: dict[str, Any]  # of a daemon's model
    stages: int = 1


CANDIDATES = {
    "cuda-graphs": Candidate({"cuda_graphs": True}),
    "two-replicas": Candidate({"devices": [GPU, GPU]}),
    "order-by-events": Candidate({"order_by_events": True}, stages=3),
    "fp16": Candidate({"precision": "fp16"}),
}


def export(context: Context, stages: int) -> Path:
    bundle = context.folder / "bundle"
    model = networks.model_to_cut(context, NETWORK)
    sluice_json("export", model, f"--stages={stages}", f"--device={GPU}", "-o", bundle)
    return bundle


def run(name: str, context: Context) -> None:
    keys, stages = CANDIDATES[name]
    bundle = export(context, stages)
    requests, expected = requests_and_answers(context, NETWORK, CLIENTS)
    with daemons.serve(context, bundle) as plain, daemons.serve(context, bundle, **keys) as changed:
        answers = client.infer_all(changed.address, PASSES * requests, CLIENTS)
        closeness = checks.compare(context, answers, PASSES * expected, keys.get("precision", "fp32"))
        race = Race(context, {"plain": Served(plain.address), name: Served(changed.address)})
        race.warm_up(requests[0], expected[0])
        rates = race.rates()
    assert not race.failures, race.failures
    gain = statistics.median(own / other for own, other in zip(rates[name], rates["plain"], strict=True))
    context.record(gain=gain, rounds=rates)
    context.note(f"{gain:.2f} times the plain run's rate, {closeness}")


def plan_with_tolerance(context: Context) -> None:
    """The planner's own choice among all of them, on requests that it has not seen."""
    requests, expected = requests_and_answers(context, NETWORK, CLIENTS)
    samples, bundle = context.folder / "samples", context.folder / "bundle"
    samples.mkdir()
    for number, request in enumerate(requests[:4]):
        np.savez(samples / f"{number}.npz", allow_pickle=False, **request)
    flags = [f"--device={GPU}", f"--tolerance={TOLERANCE}", f"--samples={samples}"]
    plan = sluice_json("partition", networks.model_to_cut(context, NETWORK), *flags, "-o", bundle)
    context.record(reason=plan["reason"], lowering=plan["lowering"])
    with daemons.serve(context, bundle) as daemon:
        answers = client.infer_all(daemon.address, requests[4:], CLIENTS)
    context.note(f"{plan['reason']}; {checks.compare(context, answers, expected[4:], 'tf32')}")
