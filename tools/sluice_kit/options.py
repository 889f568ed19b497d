"""The command line of `gpu-kit/run`."""

import argparse
import sys
from pathlib import Path


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-kit/run", description="Tests and measures Sluice on the first GPU.")
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("gpu-kit-results"), help="gets results.json and cases.log")
    add("--only", action="append", metavar="PATTERN", help="run the cases that match, such as 'bench/*'")
    add("--seconds", type=float, default=450, help="lower the limit for all cases together")
    add("--quick", action="store_true", help="use shallow networks, small batches and short timings")
    add("--rehearse", action="store_true", help="for the null GPU: compare no values")
    add("--double", type=Path, metavar="FOLDER", help="run the transport tests on this double of the driver")
    add("--pytorch", metavar="PYTHON", default=sys.executable, help="the Python that has PyTorch")
    add("--case", help=argparse.SUPPRESS)  # this and the next are for the runner's children
    add("--work", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()
