"""This build beside an earlier release, on the bundles that the release writes and under the same clients."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from sluice_bench.loads import check_at_once
from sluice_bench.models import COMPARED, bundle_of
from sluice_bench.race import MIB, Race, Result, run_timed, verdict
from sluice_bench.race_growth import write_chain
from sluice_bench.race_served import EVENTS
from sluice_tools import real_tvm
from sluice_tools.program import SLUICE, Daemon

RELEASE, THIS = CONTENDERS = ("the release", "this build")
MODEL_TARGET, TINY_TARGET, TINY_IN_WORKER_TARGET = 0.98, 0.9, 0.5  # of the release's rate
MOST_ADDED_MEMORY = 30 * MIB


class ReleaseRace(Race):
    def __init__(self, name: str, cpus: list[int], release: Path, target: float) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.target = target
        self.programs = {RELEASE: release, THIS: SLUICE}

    def report(self) -> None:
        self.print_table({"x the release": RELEASE})
        self.judge(THIS, RELEASE, self.target)


class ServedBesideRelease(ReleaseRace):
    def __init__(
        self, event: str, name: str, cpus: list[int], release: Path, in_worker: bool = False
    ) -> None:
        self.event = EVENTS[event]
        tiny_target = TINY_IN_WORKER_TARGET if in_worker else TINY_TARGET
        super().__init__(name, cpus, release, MODEL_TARGET if self.event.model in COMPARED else tiny_target)
        self.flags = {RELEASE: [], THIS: ["--site=worker"] if in_worker else []}
        self.calls = self.event.calls()
        self.load = self.event.load(self.calls[0])
        self.daemons: dict[str, Daemon] = {}

    def set_up(self) -> None:
        source = self.event.source(self.programs[RELEASE])
        for contender, program in self.programs.items():
            daemon = Daemon(source, "--name", self.event.model, *self.flags[contender], program=program)
            self.daemons[contender] = self.running.enter_context(daemon)

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        return self.load.measure(self.daemons[contender], seconds)

    def report(self) -> None:
        check_at_once(self.daemons[THIS], self.calls, self.event.encoding, self.event.in_flight)
        super().report()
        added = self.daemons[THIS].proportional_bytes() - self.daemons[RELEASE].proportional_bytes()
        verdict(
            added <= MOST_ADDED_MEMORY,
            f"summed PSS: {added / MIB:+.0f} MiB, target {MOST_ADDED_MEMORY / MIB:+.0f}",
        )


class ProfiledBesideRelease(ReleaseRace):
    """With no network."""

    def __init__(
        self,
        arguments: Callable[[Path], list[object]],
        name: str,
        cpus: list[int],
        release: Path,
        target: float = MODEL_TARGET,
    ) -> None:
        super().__init__(name, cpus, release, target)
        self.arguments = arguments(release)

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        return run_timed([self.programs[contender], "profile", *self.arguments, "--json", "--quiet"], seconds)


class LibraryBesideRelease(ReleaseRace):
    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        program = self.programs[contender].with_name("library-rate")
        return run_timed([program, real_tvm.FIXTURES / "three_stage/plain"], seconds)


def two_stages_of(model: str, release: Path) -> list[object]:
    return [bundle_of(model, "--stages=2", program=release), *COMPARED[model].shape_flags()]


RACES: dict[str, Callable[..., Race]] = {
    **{f"release_{event}": partial(ServedBesideRelease, event) for event in EVENTS},
    "release_example_json_in_a_worker": partial(ServedBesideRelease, "example_json", in_worker=True),
    **{
        f"release_{model}_two_stages": partial(ProfiledBesideRelease, partial(two_stages_of, model))
        for model in COMPARED
    },
    "release_ten_stages": partial(
        ProfiledBesideRelease, lambda _: [write_chain(10, 9)[0]], target=TINY_TARGET
    ),
    "release_tvm_resnet18": partial(
        ProfiledBesideRelease, lambda _: [real_tvm.FIXTURES / "resnet18/model", "--stages=1", "--device=cpu"]
    ),
    "release_example_library": partial(LibraryBesideRelease, target=TINY_TARGET),
}
