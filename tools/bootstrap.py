"""Creates a conda environment from a file, with or without a conda tool on the machine.

Runs on the system's Python, so it uses the standard library alone.
"""

from __future__ import annotations

import argparse
import hashlib
import json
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


def run(*command: object, **variables: str) -> None:
    defaults = {"PIP_ROOT_USER_ACTION": "ignore"}
    if certificates := os.environ.get("SSL_CERT_FILE"):  # mamba would trust only its own
        defaults["MAMBA_SSL_VERIFY"] = certificates
    words = [str(word) for word in command]
    if subprocess.run(words, env={**defaults, **os.environ, **variables}, check=False).returncode != 0:
        sys.exit(f"{words[0]} failed. The set-up needs to reach conda-forge and PyPI.")


def find_pip(folder: Path) -> list[str]:
    """A pip command: that of a new virtual environment, or else the system's."""
    if subprocess.run([sys.executable, "-m", "venv", str(folder)], check=False).returncode == 0:
        return [str(folder / "bin/python"), "-m", "pip"]
    pip = [sys.executable, "-m", "pip"]
    if subprocess.run([*pip, "--version"], check=False).returncode != 0:
        sys.exit("This Python has neither venv nor pip. Install one of them, or micromamba.")
    return pip


def fetch_micromamba(folder: Path) -> Path:
    """Through whatever the machine has. Versions of conda read an environment file in different ways."""
    prefix = folder / "micromamba"
    program = prefix / "bin/micromamba"
    if program.exists():
        return program
    shutil.rmtree(prefix, ignore_errors=True)
    if conda := shutil.which("mamba") or shutil.which("conda"):
        channel = ["--override-channels", "--channel", "conda-forge"]
        run(conda, "create", "--yes", "--quiet", "--prefix", prefix, *channel, "micromamba")
    else:
        print("No conda tool found: installing micromamba with py-rattler", file=sys.stderr)
        packages = folder / "packages"
        run(*find_pip(folder / "venv"), "install", "--quiet", "--upgrade", "--target", packages, RATTLER)
        run(sys.executable, "-c", INSTALL_MICROMAMBA, prefix, PYTHONPATH=str(packages))
    return program


def create_command(scratch: Path) -> list[object]:
    if micromamba := shutil.which("micromamba"):
        return [micromamba, "create"]
    return [fetch_micromamba(scratch), "create", "--root-prefix", scratch / "root"]


def keep_notices(prefix: Path) -> None:
    """The packages' licences lie only in the package cache, which may be emptied."""
    for file in (prefix / "conda-meta").glob("*.json"):
        package = json.loads(file.read_text())
        licences = Path(package["extracted_package_dir"], "info/licenses")
        if licences.is_dir():
            shutil.copytree(licences, prefix / "notices" / package["name"])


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
    run(*command, "--yes", "--quiet", "--prefix", prefix, "--file", arguments.file)
    keep_notices(prefix)
    stamp.write_text(digest)


if __name__ == "__main__":
    main()
