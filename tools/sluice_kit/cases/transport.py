"""The programs of tests/transport."""

import json
import os
import subprocess

from sluice_kit.case import Context
from sluice_kit.host import GPU, KIT


def run_tests(context: Context) -> None:
    results = context.folder / "gtest.json"
    double = {"LD_LIBRARY_PATH": str(context.options.double)} if context.options.double else {}
    flags = ["--gtest_filter=*Transport*:-*opencl", f"--gtest_output=json:{results}"]
    subprocess.run([KIT / "bin/transport-tests", *flags], env=os.environ | double, check=True)
    tests = [test for suite in json.loads(results.read_text())["testsuites"] for test in suite["testsuite"]]
    skipped = sum(test["result"] == "SKIPPED" for test in tests)
    assert skipped < len(tests), "no CUDA test ran"
    where = " on the double" if double else ""
    context.note(f"{len(tests) - skipped} passed{where}, {skipped} skipped for want of GPUs")


def run_benchmark(context: Context) -> None:
    printed = subprocess.run([KIT / "bin/transport-bench"], stdout=subprocess.PIPE, text=True, check=True)
    lines = [" ".join(line.split()) for line in printed.stdout.splitlines()]
    context.record(lines=lines)
    copies = next(line for line in lines if line.startswith(f"{GPU} and the host"))
    overlap = next(line for line in lines if line.startswith(f"{GPU} overlapped"))
    context.note(f"{copies}; {overlap.split(',')[0].removeprefix(GPU).strip()}")
