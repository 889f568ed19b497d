"""Models that TVM compiled, in Sluice and in TVM's graph executor."""

from sluice_tools import real_tvm
from sluice_tools.client import assert_same
from sluice_tools.program import sluice_json
from sluice_tools.race import FOLDER, SPEED_UP_TARGET, Race, device_flags, profile_command, verdict

MODELS = {"tvm_resnet18": "resnet18", "tvm_mobilenet": "mobilenet"}
TVM_ONE, TVM_TWO, ONE_THREAD, TWO_THREADS, REPLICAS, PIPELINE = CONTENDERS = (
    "TVM, 1 thread",
    "TVM, 2 threads",
    "Sluice, 1 stage, 1 thread",
    "Sluice, 1 stage, 2 threads",
    "Sluice, 2 replicas",
    "Sluice, 2 stages",
)


class TvmRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.fixture = real_tvm.FIXTURES / MODELS[name]
        self.bundle = FOLDER / name
        sluice_json(
            "partition", self.fixture / "model", "--stages", 2, *device_flags(cpus), "-o", self.bundle
        )

    def cpus_of(self, contender: str, round_number: int) -> list[int]:
        return [self.cpus[round_number % 2]] if contender in (TVM_ONE, ONE_THREAD) else self.cpus

    def arrangement(self, contender: str, cpus: list[int]) -> list[object]:
        if contender == PIPELINE:
            return [self.bundle]
        together = ["--device=cpu:" + ",".join(map(str, cpus))]
        return [
            self.fixture / "model",
            "--stages=1",
            *(device_flags(cpus) if contender == REPLICAS else together),
        ]

    def command(self, contender: str, round_number: int) -> list[object]:
        cpus = self.cpus_of(contender, round_number)
        request = ["--input", self.fixture / "requests/0.npz"]
        if contender in (TVM_ONE, TVM_TWO):
            peer = [real_tvm.PYTHON, "-m", "sluice_tvm.peer", "time", self.fixture / "model"]
            return [*peer, *request, "--cpus", *cpus]
        return profile_command(*self.arrangement(contender, cpus), *request)

    def check_answers(self) -> None:
        for contender in (ONE_THREAD, TWO_THREADS, REPLICAS, PIPELINE):
            source = self.arrangement(contender, self.cpus_of(contender, 0))
            sluice_json("run", *source, "--input-dir", self.fixture / "requests", "-o", FOLDER / "answers")
            answers, expected = map(real_tvm.read_folder, (FOLDER / "answers", self.fixture / "answers"))
            for answer, wanted in zip(answers, expected, strict=True):
                assert_same(answer, wanted, tolerance=0)

    def report(self) -> None:
        self.check_answers()
        self.print_table({"x TVM, 1 thread": TVM_ONE, "x TVM, 2 threads": TVM_TWO})
        for contender, peer, target in (
            (ONE_THREAD, TVM_ONE, 1),
            (TWO_THREADS, TVM_TWO, 1),
            (PIPELINE, TVM_ONE, SPEED_UP_TARGET),
        ):
            ratio = self.median_ratio(contender, peer)
            verdict(ratio >= target, f"{contender}: {ratio:.3f}x {peer}, target {target}")
