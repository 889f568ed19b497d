"""The examples with Python stages, beside the same classes on Triton's Python backend."""

import json
import pickle
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sluice_bench.loads import Call, HttpLoad, check_at_once
from sluice_bench.race import FOLDER, MIB, PEERS, Race, Result, run_timed, verdict
from sluice_bench.triton_models import add_model
from sluice_tools import chains
from sluice_tools.program import Daemon, Server
from sluice_tools.triton_server import Triton, add_python_backend

SERVED, PLAIN = "Sluice", "the stages' CPU time alone"
CPU_SHARE_TARGET, MEMORY_TARGET = 0.95, 0.5
ADAPTER = Path(__file__).with_name("triton_chain.py")

Stages = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Layout:
    """How Triton runs a chain: as an ensemble with a model for each stage, or all in one model."""

    ensemble: bool
    instances: int  # of the model that has the network
    threads: int

    def __str__(self) -> str:
        form = "ensemble" if self.ensemble else "one model"
        return f"Triton, {form}, {self.instances} x {self.threads} threads"


class Repository:
    """Triton's models for a pipeline file. `tensors` has the type of each, and the dims of a row."""

    def __init__(self, source: Path, tensors: dict[str, tuple[str, list[int]]], batch: int) -> None:
        pipeline = yaml.safe_load(source.read_text())
        self.folder, self.tensors, self.batch = source.parent, tensors, batch
        self.stages: Stages = pipeline["stages"]
        self.inputs = {name.removeprefix("input."): name for name in tensors if name.startswith("input.")}
        self.outputs: dict[str, str] = pipeline["outputs"]

    def steps(self, stages: Stages, threads: int) -> str:
        def located(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: located(each) for key, each in value.items()}
            names_a_file = isinstance(value, str) and (self.folder / value.split(":")[0]).is_file()
            return str(self.folder / value) if names_a_file else value

        return json.dumps({name: located(stage) | {"threads": threads} for name, stage in stages.items()})

    def signature(self, inputs: dict[str, str], outputs: dict[str, str]) -> str:
        lines = [f"max_batch_size: {self.batch}"]
        for kind, names in (("input", inputs), ("output", outputs)):
            for name, source in names.items():
                datatype, dims = self.tensors[source]
                ragged = " allow_ragged_batch: true" if kind == "input" and -1 in dims else ""
                lines.append(f'{kind} {{name: "{name}" data_type: TYPE_{datatype} dims: {dims}{ragged}}}')
        return "\n".join(lines) + "\n"

    def add_steps(
        self, folder: Path, name: str, stages: Stages, names: dict[str, Any], layout: Layout
    ) -> None:
        instances = layout.instances if any("model" in stage for stage in stages.values()) else 1
        config = f'backend: "python"\ninstance_group [{{kind: KIND_CPU count: {instances}}}]\n'
        add_model(folder, name, config + self.signature(**names) + "dynamic_batching {}" * (self.batch > 1))
        model = folder / "models" / name
        shutil.copy(ADAPTER, model / "1/model.py")
        (model / "steps.json").write_text(self.steps(stages, layout.threads))
        (model / "names.json").write_text(json.dumps(names))

    def write(self, folder: Path, layout: Layout) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        add_python_backend(PEERS, folder)
        if not layout.ensemble:
            self.add_steps(folder, "m", self.stages, {"inputs": self.inputs, "outputs": self.outputs}, layout)
            return
        outer = {source: name for name, source in (self.inputs | self.outputs).items()}
        steps = []
        for name, stage in self.stages.items():
            inputs = {outer.get(source, source): source for source in stage["inputs"].values()}
            outputs = {outer.get(each, each): each for each in self.tensors if each.startswith(f"{name}.")}
            self.add_steps(folder, name, {name: stage}, {"inputs": inputs, "outputs": outputs}, layout)
            maps = [f'input_map {{key: "{each}" value: "{each}"}}' for each in inputs]
            maps += [f'output_map {{key: "{each}" value: "{each}"}}' for each in outputs]
            steps.append(f'step {{model_name: "{name}" model_version: 1 {" ".join(maps)}}}')
        scheduling = f"ensemble_scheduling {{{' '.join(steps)}}}"
        add_model(
            folder, "m", 'platform: "ensemble"\n' + self.signature(self.inputs, self.outputs) + scheduling
        )


@dataclass
class Chain:
    prepare: Callable[[Path], Path]
    plain: Callable[[Path], Callable[[Any], Any]]
    items: Callable[[], list[Any]]
    tensors: dict[str, tuple[str, list[int]]]
    batch: int
    in_flight: int
    target: float


CHAINS = {
    "jpeg_to_labels": Chain(
        lambda folder: chains.prepare_images(folder, pretrained=True),
        chains.PlainImages,
        lambda: [chains.jpeg(seed) for seed in range(16)],
        {
            "input.jpeg": ("STRING", [1]),
            "decode.image": ("FP32", [3, 224, 224]),
            "resnet.logits": ("FP32", [1000]),
            "name.labels": ("STRING", [5]),
            "name.scores": ("FP32", [5]),
        },
        batch=1,
        in_flight=8,
        target=1,
    ),
    "text_to_embedding": Chain(
        chains.prepare_texts,
        chains.PlainTexts,
        lambda: [chains.few_words(seed) for seed in range(256)],
        {
            "input.text": ("STRING", [1]),
            **dict.fromkeys(["tokenize.ids", "tokenize.mask", "tokenize.types"], ("INT64", [-1])),
            "minilm.last_hidden_state": ("FP32", [-1, 384]),
            "pool.embedding": ("FP32", [384]),
        },
        batch=16,
        in_flight=16,
        target=1.25,
    ),
}


def in_a_column(call: Call) -> Call:
    """Triton wants a dimension after the batch's."""
    return Call(call.model, {name: array.reshape(1, -1) for name, array in call.request.items()}, call.answer)


class ChainRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        layouts = [Layout(True, 2, 1), Layout(True, 1, 2), Layout(False, 2, 1)]
        self.tritons = {str(layout): layout for layout in layouts}
        super().__init__(name, cpus, [*self.tritons, SERVED, PLAIN])
        self.chain, self.folder = CHAINS[name], FOLDER / name
        self.source = self.chain.prepare(self.folder)
        self.repository = Repository(self.source, self.chain.tensors, self.chain.batch)
        (key,), plain = self.repository.inputs, self.chain.plain(self.folder)
        calls = [
            Call(
                "m", {key: np.array([item.encode() if isinstance(item, str) else item], object)}, plain(item)
            )
            for item in self.chain.items()
        ]
        self.calls = {SERVED: calls, **{triton: [*map(in_a_column, calls)] for triton in self.tritons}}
        self.servers: dict[str, Server] = {}

        # The plain loops share the requests in flight, in the largest batches that this allows.
        rows = min(self.chain.batch, self.chain.in_flight // len(cpus))
        column = np.concatenate([call.request[key] for call in calls])
        batches = [{f"input.{key}": batch} for batch in column.reshape(-1, rows)]
        (self.folder / "requests.pickle").write_bytes(pickle.dumps(batches))
        (self.folder / "steps.json").write_text(self.repository.steps(self.repository.stages, 1))

    def set_up(self) -> None:
        self.servers[SERVED] = self.running.enter_context(Daemon(self.source, "--name=m"))
        for number, (contender, layout) in enumerate(self.tritons.items()):
            self.repository.write(folder := FOLDER / f"triton-{number}", layout)
            self.servers[contender] = self.running.enter_context(
                Triton(PEERS, folder, "--http-thread-count=2")
            )

    def measure_plain(self, seconds: float) -> Result:
        """A loop on each core at once, since they share the caches and the memory's bandwidth."""
        program = [PEERS / "bin/python", ADAPTER, self.folder / "steps.json", self.folder / "requests.pickle"]
        with ThreadPoolExecutor() as pool:
            loops = pool.map(lambda cpu: run_timed(["taskset", "-c", cpu, *program], seconds), self.cpus)
            return {"throughput": sum(1 / loop["cpu_seconds"] for loop in loops), "peak_memory_bytes": 0}

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        if contender == PLAIN:
            return self.measure_plain(2 * seconds)
        first, *others = self.calls[contender]
        load = HttpLoad(first, self.chain.in_flight, binary=True, heavy=True, others=others)
        return load.measure(self.servers[contender], seconds)

    def report(self) -> None:
        for contender, server in self.servers.items():
            check_at_once(server, self.calls[contender], "binary", self.chain.in_flight)
        triton = self.fastest(self.tritons)
        ensemble = self.fastest(name for name, layout in self.tritons.items() if layout.ensemble)
        self.print_table({"x the best Triton": triton, "x its ensemble": ensemble})
        self.judge(SERVED, PLAIN, CPU_SHARE_TARGET)
        for peer in dict.fromkeys([ensemble, triton]):
            self.judge(SERVED, peer, self.chain.target)
            ours, theirs = (self.servers[each].proportional_bytes() for each in (SERVED, peer))
            verdict(
                ours / theirs <= MEMORY_TARGET,
                f"summed PSS: {ours / MIB:.0f} MiB, {ours / theirs:.2f} x {peer}, target {MEMORY_TARGET}",
            )
