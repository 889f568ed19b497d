"""The example as TVM exports it, driven from C++: in Sluice's library and TVM's pipeline executor."""

from sluice_bench.race import Race, Result, run_timed
from sluice_tools import real_tvm
from sluice_tools.program import SLUICE

TVM_SPINS, TVM_YIELDS, LIBRARY = CONTENDERS = (
    "TVM, a caller that spins",
    "TVM, a caller that yields",
    "Sluice",
)
TARGET = 3


class LibraryRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.folder = real_tvm.FIXTURES / "three_stage/plain"
        self.libtvm = next(real_tvm.PYTHON.parents[1].glob("lib/python*/site-packages/tvm/libtvm.so"))

    def measure(self, contender: str, round_number: int, seconds: float) -> Result:
        if contender == LIBRARY:
            return run_timed([SLUICE.with_name("library-rate"), self.folder], seconds)
        libraries = [self.libtvm, real_tvm.FIXTURES / "pipeline_runtime/pipeline_runtime.so"]
        peer = [SLUICE.with_name("tvm-pipeline-peer"), self.folder, "--libraries", *libraries]
        return run_timed(["env", "TVM_NUM_THREADS=1", *peer, f"--yield={contender == TVM_YIELDS}"], seconds)

    def report(self) -> None:
        tvm = self.fastest([TVM_SPINS, TVM_YIELDS])
        self.print_table({"x the best TVM": tvm})
        self.judge(LIBRARY, tvm, TARGET)
