"""Writes build/gpu-kit.tar.xz."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sluice_kit.packing import archive, fatbin, icu
from sluice_tools.program import ROOT

ARCHIVE = ROOT / "build/gpu-kit.tar.xz"
FOLDER = ROOT / "build/kit"
KIT = FOLDER / "gpu-kit"
MOST_BYTES = 62_000_000
ARCHITECTURE = 90


def edit(file: Path, change: Callable[[bytearray], None]) -> None:
    image = bytearray(file.read_bytes())
    change(image)
    file.write_bytes(image)


def add_programs() -> None:
    install = ["cmake", "--install", ROOT / "build/release", "--component", "gpu-kit", "--prefix", KIT]
    subprocess.run(list(map(str, install)), check=True, stdout=subprocess.DEVNULL)
    files = [file for file in KIT.rglob("*") if file.is_file() and not file.is_symlink()]
    subprocess.run(["x86_64-conda-linux-gnu-strip", *files], check=True)
    for file in files:
        if file.name.startswith("libicudata."):
            edit(file, icu.empty_data)


def add_onnxruntime() -> None:
    package, folder = FOLDER / "wheels/onnxruntime", KIT / "onnxruntime"
    folder.mkdir()
    (library,) = package.glob("capi/libonnxruntime.so.*")
    shutil.copy(library, folder / "libonnxruntime.so")
    for name in ("shared", "cuda"):
        shutil.copy(package / f"capi/libonnxruntime_providers_{name}.so", folder)
    for name in ("LICENSE", "ThirdPartyNotices.txt"):
        shutil.copy(package / name, folder)
    edit(
        folder / "libonnxruntime_providers_cuda.so", partial(fatbin.prune_library, architecture=ARCHITECTURE)
    )


def add_tvm_models() -> None:
    for name in ("resnet18", "resnet18_mixed"):
        shutil.copytree(ROOT / f"build/tvm/kit_{name}/model", KIT / "tvm" / name)


def add_scripts() -> None:
    unwanted = shutil.ignore_patterns("__pycache__", "packing")
    for package in ("sluice_kit", "sluice_tools"):
        shutil.copytree(ROOT / "tools" / package, KIT / "python" / package, ignore=unwanted)
    shutil.copy(ROOT / "tools/kit/run", KIT)
    shutil.copy(ROOT / "docs/gpu-kit.md", KIT / "README.md")
    shutil.copy(ROOT / "LICENSE", KIT)


def main() -> None:
    ARCHIVE.unlink(missing_ok=True)
    shutil.rmtree(KIT, ignore_errors=True)
    add_programs()
    add_onnxruntime()
    add_tvm_models()
    add_scripts()
    packed = archive.pack(KIT, cache=FOLDER / "compressed")
    if len(packed) >= MOST_BYTES:
        sys.exit(f"The kit has {len(packed):,} bytes, and must stay under {MOST_BYTES:,}.")
    ARCHIVE.write_bytes(packed)
    print(f"{ARCHIVE.relative_to(ROOT)} has {len(packed):,} bytes, of at most {MOST_BYTES:,}.")


if __name__ == "__main__":
    main()
