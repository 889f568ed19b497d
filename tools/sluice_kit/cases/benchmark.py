"""A served network beside the CUDA provider driven directly, and beside PyTorch."""

import json
import statistics
import subprocess
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from sluice_kit import checks, daemons, networks
from sluice_kit.case import Context
from sluice_kit.client import Tensors
from sluice_kit.host import KIT, ONNXRUNTIME
from sluice_kit.peers import Contender, Peer, Served

AS_SERVED = {"cudnn_conv_algo_search": "HEURISTIC"}
WITH_GRAPHS = {"cudnn_conv_algo_search": "EXHAUSTIVE", "enable_cuda_graph": "1"}


def provider_peers(context: Context, network: str, model: Path, precision: str) -> dict[str, Contender]:
    def peer(options: dict[str, str], transfers: bool = True) -> Peer:
        options = options | {"use_tf32": "0" if precision == "fp32" else "1"}
        command = [KIT / "bin/provider-peer", ONNXRUNTIME, model, json.dumps(options)]
        return Peer(command, context.folder, transfers=transfers)

    peers: dict[str, Contender] = {
        "compute_alone": peer(AS_SERVED, transfers=False),
        "provider": peer(AS_SERVED),
        "provider_graphs": peer(WITH_GRAPHS),
    }
    if network != "bert":
        peers["provider_graphs_nhwc"] = peer(WITH_GRAPHS | {"prefer_nhwc": "1"})
    return peers


def pytorch_peers(context: Context, network: str, precision: str) -> dict[str, Contender]:
    """A rehearsal runs PyTorch on the CPU, if there is one."""
    python, rehearse = context.options.pytorch, context.options.rehearse
    probe = [python, "-c", "import importlib.util as u; raise SystemExit(not u.find_spec('torch'))"]
    if rehearse and subprocess.run(probe, check=False).returncode != 0:
        return {}
    command = [python, "-m", "sluice_kit.pytorch_peer", network, networks.model_of(context, network)]
    command += [f"--precision={precision}", f"--device={'cpu' if rehearse else 'cuda'}"]
    return {"pytorch": Peer([*command, "--depths", *context.scale.resnet_depths], context.folder)}


class Race:
    """Contenders take turns, each while the others are idle. One that fails drops out."""

    def __init__(self, context: Context, contenders: dict[str, Contender]) -> None:
        self.context, self.contenders = context, contenders
        self.failures: dict[str, str] = {}

    def attempt(self, name: str, action: Callable[[Contender], Any]) -> Any:
        if name in self.failures:
            return None
        try:
            return action(self.contenders[name])
        except Exception as error:
            traceback.print_exc()
            self.failures[name] = str(error)
            return None

    def warm_up(self, request: Tensors, answer: Tensors) -> None:
        def warm(name: str) -> None:
            self.attempt(name, lambda contender: contender.prepare(request, answer))
            self.attempt(name, lambda contender: contender.measure(0))

        with ThreadPoolExecutor(len(self.contenders)) as pool:
            list(pool.map(warm, self.contenders.keys() - {"pytorch"}))
        if "pytorch" in self.contenders:
            warm("pytorch")  # alone, since it chooses its kernels by timing them

    def rates(self) -> dict[str, list[float]]:
        names, scale = list(self.contenders), self.context.scale
        rates: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(scale.rounds):
            for name in names[turn:] + names[:turn]:
                rates[name].append(
                    self.attempt(name, lambda contender: contender.measure(scale.round_seconds))
                )
        return rates

    def check(self, expected: Tensors, precision: str) -> dict[str, str]:
        def compare(name: str, contender: Contender) -> str:
            from_gpu = name != "pytorch" or not self.context.options.rehearse
            answer = outer_rows(contender.answer())
            return checks.compare(self.context, [answer], [expected], precision, from_gpu=from_gpu)

        return {name: self.attempt(name, partial(compare, name)) for name in self.contenders}


def outer_rows(tensors: Tensors) -> Tensors:
    """The first and the last, which spare the CPU a whole batch."""
    return {name: tensor[[0, -1]] for name, tensor in tensors.items()}


def summarise(rates: dict[str, list[float]]) -> dict[str, Any]:
    medians = {name: statistics.median(values) for name, values in rates.items()}
    if providers := [rate for name, rate in medians.items() if name.startswith("provider")]:
        medians["provider_best"] = max(providers)
    bars = [bar for bar in ("provider_best", "compute_alone") if {bar, "served"} <= medians.keys()]
    return medians | {f"of_{bar}": medians["served"] / medians[bar] for bar in bars} | {"rounds": rates}


def run_batch(race: Race, network: str, precision: str, batch: int) -> dict[str, Any]:
    """Rates are in samples a second."""
    request = networks.request_for(race.context, network, seed=0, rows=batch)
    (expected,) = checks.on_cpu(networks.model_of(race.context, network), [outer_rows(request)])
    answer = {name: tensor[[0] * batch] for name, tensor in expected.items()}
    if precision == "fp16":
        request, answer = networks.halved_tensors(request), networks.halved_tensors(answer)
    race.warm_up(request, answer)
    rates = race.rates()
    answers = race.check(expected, precision)
    valid = {
        name: [batch * rate for rate in values] for name, values in rates.items() if name not in race.failures
    }
    return {
        "network": network,
        "precision": precision,
        "batch": batch,
        "answers": answers,
        **summarise(valid),
    }


def run(network: str, precision: str, context: Context) -> None:
    model = (networks.fp16_model_of if precision == "fp16" else networks.model_of)(context, network)
    peers = pytorch_peers(context, network, precision) | provider_peers(context, network, model, precision)
    with daemons.serve_whole(
        context, model, **({"precision": "tf32"} if precision == "tf32" else {})
    ) as daemon:
        served = Served(daemon.address)
        race = Race(context, {"served": served, **peers})
        rows = []
        for batch in (1, context.scale.large_batch):
            rows.append(run_batch(race, network, precision, batch))
            context.record(benchmark=rows, failures=race.failures, busiest_generator=served.busiest_generator)
    assert not race.failures, "; ".join(f"{name}: {cause}" for name, cause in race.failures.items())
    without = "" if "pytorch" in peers else ", without PyTorch"
    context.note(f"the load generator was busy {served.busiest_generator:.0%} of the time at most{without}")
