"""`make bench`: Sluice beside its peers, and at ten times the size."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sluice_bench import (
    models,
    race_chains,
    race_empty_stage,
    race_generation,
    race_growth,
    race_library,
    race_onnx,
    race_padding,
    race_remote,
    race_served,
    race_start,
    race_tolerance,
    race_tvm,
    race_wasm,
)
from sluice_bench.race import FOLDER, Race, two_cores
from sluice_tools.program import sluice_json


def races(backend: Path | None, llama: Path | None) -> dict[str, Callable[[str, list[int]], Race]]:
    return {
        "example_library": race_library.LibraryRace,
        **dict.fromkeys(race_served.EVENTS, partial(race_served.ServedRace, backend=backend)),
        **dict.fromkeys(models.COMPARED, race_onnx.OnnxRace),
        **dict.fromkeys(race_tolerance.RACES, race_tolerance.ToleranceRace),
        "resnet50_start": race_start.StartRace,
        **dict.fromkeys(race_tvm.MODELS, race_tvm.TvmRace),
        "wasm_resnet18": race_wasm.WasmRace,
        **dict.fromkeys(race_chains.CHAINS, race_chains.ChainRace),
        "empty_python_stage": race_empty_stage.EmptyStageRace,
        "minilm_padded": race_padding.PaddingRace,
        "resnet50_remote": race_remote.RemoteRace,
        **dict.fromkeys(race_generation.FORMATS, partial(race_generation.GenerationRace, llama=llama)),
        "more_stages": race_growth.StagesRace,
        "more_connections": race_growth.ConnectionsRace,
        "larger_tensors": race_growth.TensorsRace,
    }


def main() -> None:
    names = list(races(None, None))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="at least 2")
    parser.add_argument("--seconds", type=float, default=1, help="for each contender in each round")
    parser.add_argument("--races", "--models", nargs="+", choices=names, default=names)
    parser.add_argument("--triton-backend", type=Path, help="the folder with libtriton_onnxruntime.so")
    parser.add_argument("--llama-cpp", type=Path, help="the folder with the programs of a build with RPC")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        sys.exit("The benchmark needs two rounds.")
    backend = arguments.triton_backend and arguments.triton_backend.resolve()
    if backend and not (backend / "libtriton_onnxruntime.so").is_file():
        sys.exit(
            f"{backend} has no libtriton_onnxruntime.so. Name the folder of Triton's ONNX Runtime backend."
        )

    cpus = two_cores()
    os.sched_setaffinity(0, cpus)  # for every server and client
    FOLDER.mkdir(exist_ok=True)
    cpu_model = sluice_json("devices")["cpu_model"]
    print(f"{cpu_model}, CPUs {cpus}: medians of {arguments.rounds} rounds, with quartiles")
    for name in arguments.races:
        if name in race_served.EVENTS and not backend:
            print(f"\n{name}\n  SKIPPED: set TRITON_BACKEND to the folder of Triton's ONNX Runtime backend")
            continue
        race = races(backend, arguments.llama_cpp and arguments.llama_cpp.resolve())[name](name, cpus)
        with race.running:
            race.set_up()
            for number in range(arguments.rounds):
                race.run_round(number, arguments.seconds)
            race.report()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
