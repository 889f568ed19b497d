"""Models that TVM compiled, in Sluice and in TVM's graph executor."""

from sluice_bench.race import FOLDER, SPEED_UP_TARGET, Race, Result, profile_command, run_timed
from sluice_tools import real_tvm
from sluice_tools.client import assert_same
from sluice_tools.program import sluice_json

MODELS = {"tvm_resnet18": "resnet18", "tvm_mobilenet": "mobilenet"}
TVM_ONE, TVM_TWO, ONE_THREAD, TWO_THREADS, FREE, PIPELINE = CONTENDERS = (
    "TVM, 1 thread",
    "TVM, 2 threads",
    "Sluice, 1 stage, 1 thread",
    "Sluice, 1 stage, 2 threads",
    "Sluice, free choice",
    "Sluice, 2 stages",
)


class TvmRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.fixture = real_tvm.FIXTURES / MODELS[name]
        self.bundles = {FREE: FOLDER / name, PIPELINE: FOLDER / f"{name}-2"}
        sluice_json("partition", self.fixture / "model", "-o", self.bundles[FREE])
        sluice_json("partition", self.fixture / "model", "--stages=2", "-o", self.bundles[PIPELINE])

    def cpus_of(self, contender: str, round_number: int) -> list[int]:
        return [self.cpus[round_number % 2]] if contender in (TVM_ONE, ONE_THREAD) else self.cpus

    def arrangement(self, contender: str, cpus: list[int]) -> list[object]:
        if contender in self.bundles:
            return [self.bundles[contender]]
        return [self.fixture / "model", "--stages=1", "--device=cpu:" + ",".join(map(str, cpus))]

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        cpus = self.cpus_of(contender, round_number)
        request = ["--input", self.fixture / "requests/0.npz"]
        if contender in (TVM_ONE, TVM_TWO):
            peer = [real_tvm.PYTHON, "-m", "sluice_tvm.peer", "time", self.fixture / "model"]
            return run_timed([*peer, *request, "--cpus", *cpus], seconds)
        return run_timed(profile_command(*self.arrangement(contender, cpus), *request), seconds)

    def check_answers(self) -> None:
        for contender in (ONE_THREAD, TWO_THREADS, FREE, PIPELINE):
            source = self.arrangement(contender, self.cpus_of(contender, 0))
            sluice_json("run", *source, "--input-dir", self.fixture / "requests", "-o", FOLDER / "answers")
            answers, expected = map(real_tvm.read_folder, (FOLDER / "answers", self.fixture / "answers"))
            for answer, wanted in zip(answers, expected, strict=True):
                assert_same(answer, wanted, tolerance=0)

    def report(self) -> None:
        self.check_answers()
        self.print_table({"x TVM, 1 thread": TVM_ONE, "x TVM, 2 threads": TVM_TWO})
        self.judge(ONE_THREAD, TVM_ONE, 1)
        self.judge(TWO_THREADS, TVM_TWO, 1)
        self.judge(PIPELINE, TVM_ONE, SPEED_UP_TARGET)
        self.judge(FREE, TVM_TWO, 1.25)
