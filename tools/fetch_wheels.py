"""Installs Python wheels into a folder of their own, once, for the native libraries inside them."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("requirements", nargs="+")
    parser.add_argument("--no-deps", action="store_true")
    arguments = parser.parse_args()
    wanted = [*(["--no-deps"] if arguments.no_deps else []), *arguments.requirements]

    stamp = arguments.folder / ".complete"
    if stamp.exists() and stamp.read_text() == " ".join(wanted):
        return
    if stamp.exists():
        shutil.rmtree(arguments.folder)
    print(f"Installing {' '.join(arguments.requirements)} into {arguments.folder}", file=sys.stderr)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--only-binary=:all:"]
    pip += ["--no-compile", "--no-warn-conflicts", "--target", str(arguments.folder), *wanted]
    if subprocess.run(pip, env={"PIP_ROOT_USER_ACTION": "ignore", **os.environ}, check=False).returncode != 0:
        sys.exit("pip failed. The set-up needs to reach PyPI.")
    stamp.write_text(" ".join(wanted))


if __name__ == "__main__":
    main()
