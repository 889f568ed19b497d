"""Creates a conda environment from a file, with or without a conda tool on the machine.

Runs on the system's Python, so it uses the standard library alone.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

RATTLER = "py-rattler==0.30.0"
INSTALL_MICROMAMBA = """
import asyncio, sys
from rattler import VirtualPackage, install, solve

async def main():
    records = await solve(["conda-forge"], ["micromamba"], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=sys.argv[1], show_progress=False)

asyncio.run(main())
"""


def find_pip(folder: Path) -> list[str]:
    """A pip command: that of a new virtual environment, or else the system's."""
    if subprocess.run([sys.executable, "-m", "venv", str(folder)], check=False).returncode == 0:
        return [str(folder / "bin/python"), "-m", "pip"]
    pip = [sys.executable, "-m", "pip"]
    if subprocess.run([*pip, "--version"], check=False).returncode != 0:
        sys.exit("This Python has neither venv nor pip. Install one of them, or micromamba.")
    return pip


def fetch_micromamba(folder: Path) -> Path:
    program = folder / "micromamba/bin/micromamba"
    if not program.exists():
        print("No conda tool found: installing micromamba with py-rattler", file=sys.stderr)
        packages = folder / "packages"
        pip = find_pip(folder / "venv")
        subprocess.run([*pip, "install", "-q", "-U", "--target", str(packages), RATTLER], check=True)
        subprocess.run(
            [sys.executable, "-c", INSTALL_MICROMAMBA, str(folder / "micromamba")],
            env={**os.environ, "PYTHONPATH": str(packages)},
            check=True,
        )
    return program


def create_command(scratch: Path) -> list[str]:
    if micromamba := shutil.which("micromamba"):
        return [micromamba, "create", "--yes"]
    if conda := shutil.which("mamba") or shutil.which("conda"):
        return [conda, "env", "create"]
    return [str(fetch_micromamba(scratch)), "create", "--yes", "--root-prefix", str(scratch / "root")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("prefix", type=Path)
    arguments = parser.parse_args()
    prefix = arguments.prefix.resolve()

    # An environment has its own path compiled in, so a moved checkout needs a new one.
    digest = hashlib.sha256(arguments.file.read_bytes() + bytes(prefix)).hexdigest()
    stamp = prefix / ".complete"
    if stamp.exists() and stamp.read_text() == digest:
        return
    if prefix.exists():
        if any(prefix.iterdir()) and not (prefix / "conda-meta").is_dir():
            sys.exit(f"{prefix} exists and is not a conda environment. Remove it first.")
        shutil.rmtree(prefix)

    print(f"Installing {arguments.file} into {arguments.prefix}", file=sys.stderr)
    command = create_command(prefix.parent / "bootstrap")
    subprocess.run(
        [*command, "--quiet", "--prefix", str(prefix), "--file", str(arguments.file)],
        env={**os.environ, "CONDA_ALWAYS_YES": "true", "PIP_ROOT_USER_ACTION": "ignore"},
        check=True,
    )
    stamp.write_text(digest)


if __name__ == "__main__":
    main()
