"""`make bench`: Sluice beside plain ONNX Runtime and TVM's graph executor, on two cores."""

import argparse
import sys
from collections.abc import Callable

from sluice_tools import race_onnx, race_remote, race_tvm
from sluice_tools.program import sluice_json
from sluice_tools.race import Race, two_cores

RACES: dict[str, Callable[[str, list[int]], Race]] = {
    **dict.fromkeys(race_onnx.WORKLOADS, race_onnx.OnnxRace),
    **dict.fromkeys(race_tvm.MODELS, race_tvm.TvmRace),
    "resnet50_remote": race_remote.RemoteRace,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40, help="at least 2")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contender in each round")
    parser.add_argument("--models", nargs="+", choices=RACES, default=list(RACES))
    arguments = parser.parse_args()
    machine = sluice_json("devices")
    cpus = two_cores()
    if arguments.rounds < 2:
        sys.exit("The benchmark needs two rounds.")

    races = [RACES[name](name, cpus) for name in arguments.models]
    for number in range(arguments.rounds):
        print(f"round {number + 1} of {arguments.rounds}", file=sys.stderr)
        for race in races:
            race.run_round(number, arguments.seconds)
    print(f"{machine['cpu_model']}, CPUs {cpus}: medians of {arguments.rounds} rounds, with quartiles")
    for race in races:
        race.report()


if __name__ == "__main__":
    main()
