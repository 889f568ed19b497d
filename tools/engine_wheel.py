"""Packs one of the engines that are installed apart as a wheel, which adds its files to the `sluice` package.

Runs on the environment's Python.
"""

import argparse
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from fill_wheel import patchelf, weaken_unique_symbols

ROOT = Path(__file__).parent.parent


def rename_libraries(folder: Path) -> None:
    """As in the main wheel, whose C++ runtime they share."""
    files = list(folder.rglob("*.so*"))
    needed = {file: patchelf("--print-needed", file).split() for file in files}
    own = {name for names in needed.values() for name in names} & {file.name for file in files}
    for file in files:
        renamed = [name for name in needed[file] if name in own or name.startswith("libstdc++")]
        if renamed:
            patchelf(
                *(word for name in renamed for word in ("--replace-needed", name, f"sluice-{name}")), file
            )
        weaken_unique_symbols(file)
        if file.name in own:
            patchelf("--set-soname", f"sluice-{file.name}", file)
            file.rename(file.with_name(f"sluice-{file.name}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    with tempfile.TemporaryDirectory() as folder:
        package, info = Path(folder, "sluice"), Path(folder, f"sluice_{arguments.engine}-{version}.dist-info")
        install = ["--install", ROOT / "build/release", "--component", arguments.engine, "--prefix", package]
        subprocess.run(["cmake", *map(str, install)], check=True, stdout=subprocess.DEVNULL)
        (package / "share/doc/sluice/notices").rename(package / "notices")
        shutil.rmtree(package / "share")
        rename_libraries(package / "lib")
        info.mkdir()
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: sluice-{arguments.engine}\nVersion: {version}\n"
            f"Requires-Dist: sluice=={version}\n"
        )
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_{platform.machine()}\n"
        )
        subprocess.run([sys.executable, "-m", "wheel", "pack", folder, "-d", arguments.output], check=True)


if __name__ == "__main__":
    main()
