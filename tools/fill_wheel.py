"""Adds an installed tree of Sluice to the Python package. Runs on the environment's Python.

A Python process may already have loaded other builds of Sluice's libraries, such as an older libstdc++ under
NumPy. So the wheel's copies get names of their own, and share no symbol with those.
"""

import argparse
import shutil
import struct
import subprocess
import sys
from pathlib import Path

PATCHELF = Path(sys.prefix, "bin/patchelf")
# A process must have one unwinder. Sluice opens the others by name.
KEEP_THEIR_NAMES = ("libgcc_s.", "libonnxruntime.", "sluice-")
DYNAMIC_SYMBOLS, SYMBOL_BYTES, UNIQUE, WEAK = 11, 24, 10, 2  # of ELF
APART = ("openvino", "wasmtime")  # each has a wheel of its own


def patchelf(*arguments: object) -> str:
    return subprocess.run(
        [PATCHELF, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def weaken_unique_symbols(file: Path) -> None:
    """The loader merges those across the whole process, whichever library defines them."""
    elf = bytearray(file.read_bytes())
    (table,), (header_bytes, count) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 58)
    for header in range(table, table + count * header_bytes, header_bytes):
        _, kind, _, _, offset, size = struct.unpack_from("<IIQQQQ", elf, header)
        for binding in range(offset + 4, offset + size, SYMBOL_BYTES) if kind == DYNAMIC_SYMBOLS else ():
            if elf[binding] >> 4 == UNIQUE:
                elf[binding] = WEAK << 4 | elf[binding] & 15
    file.write_bytes(elf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("package", type=Path)
    arguments = parser.parse_args()
    prefix, package = arguments.prefix, arguments.package
    shutil.copytree(prefix / "bin", package / "bin")
    shutil.copytree(
        prefix / "share/doc/sluice/notices", package / "notices", ignore=shutil.ignore_patterns(*APART)
    )
    shutil.copytree(Path(sys.prefix, "notices/nanobind"), package / "notices/nanobind")

    folder = package / "lib/sluice"
    folder.mkdir(parents=True)
    names = {}
    for file in [*prefix.glob("lib/libsluice.so*"), *prefix.glob("lib/sluice/*")]:
        if any(engine in file.name for engine in APART):
            continue
        if file.name.startswith(KEEP_THEIR_NAMES):
            shutil.copy(file, folder)
        elif not file.is_symlink():
            soname = patchelf("--print-soname", file).strip()
            names[soname] = f"sluice-{soname}"
            copy = shutil.copy(
                file, (folder.parent if soname.startswith("libsluice.") else folder) / names[soname]
            )
            patchelf("--set-soname", names[soname], copy)

    for file in [*package.glob("_native*.so"), *package.glob("bin/*"), *package.glob("lib/**/*.so*")]:
        needed = [name for name in patchelf("--print-needed", file).split() if name in names]
        renames = [word for name in needed for word in ("--replace-needed", name, names[name])]
        if renames:
            patchelf(*renames, file)
            up = "../" * len(file.parent.relative_to(package).parts)
            patchelf("--force-rpath", "--set-rpath", f"$ORIGIN/{up}lib:$ORIGIN/{up}lib/sluice", file)
        weaken_unique_symbols(file)


if __name__ == "__main__":
    main()
