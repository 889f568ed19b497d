"""One model that TVM compiled for wasm32 and for this CPU, both in Sluice."""

from sluice_bench.race import FOLDER, Race, Result, device_flags, profile_command, run_timed
from sluice_tools import real_tvm
from sluice_tools.client import assert_same
from sluice_tools.program import sluice_json

FIXTURE = real_tvm.FIXTURES / "wasm_resnet18"
NATIVE, WASM, WASM_REPLICAS, WASM_PIPELINE = CONTENDERS = (
    "native, 1 core",
    "wasm, 1 core",
    "wasm, 2 replicas",
    "wasm, 2 stages",
)


class WasmRace(Race):
    def __init__(self, name: str, cpus: list[int]) -> None:
        super().__init__(name, cpus, CONTENDERS)
        self.arrangements: dict[str, list[object]] = {
            NATIVE: [FIXTURE / "model", "--stages=1", *device_flags(cpus[:1])],
            WASM: [FIXTURE / "llvm", "--stages=1", *device_flags(cpus[:1])],
            WASM_REPLICAS: [FIXTURE / "llvm", "--stages=1", *device_flags(cpus)],
            WASM_PIPELINE: [FOLDER / name],
        }
        sluice_json("export", FIXTURE / "llvm", "--stages=2", "-o", FOLDER / name)

    def measure(self, contender: str, _round_number: int, seconds: float) -> Result:
        command = profile_command(*self.arrangements[contender], "--input", FIXTURE / "requests/0.npz")
        return run_timed(command, 3 * seconds)

    def report(self) -> None:
        sluice_json("run", FOLDER / self.name, "--input-dir", FIXTURE / "requests", "-o", FOLDER / "answers")
        answers, expected = map(real_tvm.read_folder, (FOLDER / "answers", FIXTURE / "answers"))
        for answer, wanted in zip(answers, expected, strict=True):
            assert_same(answer, wanted)
        self.print_table({"x native, 1 core": NATIVE, "x wasm, 1 core": WASM})
