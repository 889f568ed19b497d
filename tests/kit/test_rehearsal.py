"""The packed kit, away from the checkout, on the null GPU."""

import json
import os
import subprocess
import sys

import pytest

from sluice_kit.cases import CASES
from sluice_tools.program import ROOT

NULL_GPU = ROOT / "build/release/tests/gpu/null-gpu"
DOUBLE = ROOT / "build/release/tests/transport/double"
PYTORCH = ROOT / "build/export-env/bin/python"

# The real one needs a GPU.
SANITIZER = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do
  case $1 in --log-file=*) echo "========= ERROR SUMMARY: 0 errors" > "${1#*=}" ;; esac
  shift
done
exec "$@"
"""


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    subprocess.run(["tar", "-xf", ROOT / "build/gpu-kit.tar.xz", "-C", folder], check=True)
    (folder / "compute-sanitizer").write_text(SANITIZER)
    (folder / "compute-sanitizer").chmod(0o755)
    return folder / "gpu-kit"


def run_kit(kit, output, *flags, libraries=NULL_GPU):
    """Returns the exit code, the printed lines, and each case's results by its name."""
    environment = {
        "PATH": f"{kit.parent}:{os.defpath}",
        "PYTHON": sys.executable,
        "LD_LIBRARY_PATH": str(libraries),
    }
    command = [kit / "run", "--quick", "-o", output, *flags]
    finished = subprocess.run(command, cwd=output, env=environment, stdout=subprocess.PIPE, text=True)
    print(*(log.read_text() for log in output.glob("*.log")), finished.stdout)
    cases = json.loads((output / "results.json").read_text())["cases"]
    return finished.returncode, finished.stdout.splitlines(), {case["name"]: case for case in cases}


def test_every_case_runs(kit, tmp_path):
    code, lines, cases = run_kit(kit, tmp_path, "--rehearse", "--double", DOUBLE)
    assert {name: case["status"] for name, case in cases.items()} == {case.name: "passed" for case in CASES}
    assert code == 0
    assert lines[-2].startswith("REHEARSAL: no real GPU ran.")
    assert sum(line.endswith((" met", " missed")) for line in lines) == 2 * 3 * 2


@pytest.mark.skipif(not PYTORCH.exists(), reason="needs the PyTorch that `make test-models` installs")
def test_pytorch_has_the_same_networks(kit, tmp_path):
    code, _, cases = run_kit(kit, tmp_path, "--rehearse", "--pytorch", PYTORCH, "--only=bench/*/tf32")
    assert code == 0
    for case in cases.values():
        assert all(row["answers"]["pytorch"].startswith("within") for row in case["figures"]["benchmark"])


def test_a_real_run_sees_that_the_kernels_did_nothing_and_goes_on(kit, tmp_path):
    code, lines, cases = run_kit(kit, tmp_path, "--only=tvm/whole", "--only=edge/weight*", "--only=*/bench")
    assert (code, lines[-1]) == (1, "FAILED: 1 passed, 2 failed")
    assert all(
        "differs from the CPU's" in cases[name]["note"] for name in ("tvm/whole", "edge/weight-as-output")
    )


def test_a_run_without_a_gpu_fails(kit, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # hides any driver that the machine has
    code, lines, _ = run_kit(kit, tmp_path, libraries=tmp_path)
    assert code == 1
    assert lines[-1].startswith("FAILED: no CUDA test ran")


def test_its_programs_need_nothing_of_the_checkout(kit):
    files = [*kit.glob("bin/*"), *kit.glob("tvm/*/lib.so"), kit / "lib/sluice/sluice-cuda.so"]
    environment = {"PATH": os.defpath}
    found = subprocess.run(
        ["ldd", *files], env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert str(ROOT) not in found
    assert {line.split()[0] for line in found.splitlines() if "not found" in line} <= {"libcuda.so.1"}
