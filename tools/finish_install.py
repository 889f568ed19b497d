"""Makes the libraries that an installed tree bundles stand alone: it adds their notices, and removes the
path of the environment that they came from. Runs on that environment's Python."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

ENVIRONMENT = Path(sys.prefix)
# Their code is compiled into Sluice from their headers.
HEADER_ONLY = ["cereal", "cli11", "dlpack", "libboost-headers", "nlohmann_json", "opencl-headers"]
NOT_FROM_CONDA = ("sluice-", "libonnxruntime.")
NOWHERE = b"/nonexistent"
INTRODUCTION = """Sluice bundles these projects, unchanged but for their built-in paths.
Each folder has one project's notices. The sources are those of conda-forge's packages of these names.
"""


def forget_environment(library: Path) -> None:
    """OpenSSL, hwloc and others load settings and plugins from there, whoever owns it on another host."""
    prefix = bytes(ENVIRONMENT)
    contents = library.read_bytes()
    if prefix in contents:
        library.write_bytes(
            re.sub(
                re.escape(prefix) + b"[^\0]*",
                lambda text: text[0].replace(prefix, NOWHERE[: len(prefix)]).ljust(len(text[0]), b"\0"),
                contents,
            )
        )


def copy_notices(package: dict[str, Any], folder: Path) -> None:
    if "GCC-exception" not in package["license"]:
        shutil.copytree(ENVIRONMENT / "notices" / package["name"], folder, dirs_exist_ok=True)
        return
    # GCC's libraries install only the exception. The linker's package has the licence that it adds to.
    folder.mkdir(parents=True, exist_ok=True)
    exceptions = (ENVIRONMENT / file for file in package["files"] if file.startswith("share/licenses/"))
    for file in (*exceptions, *ENVIRONMENT.glob("notices/ld_impl_*/COPYING3")):
        shutil.copy(file, folder)


def write_notices(libraries: list[Path], folder: Path) -> None:
    packages = [json.loads(file.read_text()) for file in sorted((ENVIRONMENT / "conda-meta").glob("*.json"))]
    unclaimed = {library.name for library in libraries}
    index = [INTRODUCTION]
    for package in packages:
        own = sorted(library.name for library in libraries if f"lib/{library.name}" in package["files"])
        if not own and package["name"] not in HEADER_ONLY:
            continue
        unclaimed -= set(own)
        copy_notices(package, folder / package["name"])
        files = " ".join(own) or "headers"
        index.append(f"{package['name']} {package['version']} ({package['license']}): {files}")
    if unclaimed:
        sys.exit(
            f"No package of the environment has {', '.join(sorted(unclaimed))}, so its notice is unknown."
        )
    (folder / "README").write_text("\n".join(index) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path)
    parser.add_argument("notices", type=Path)
    arguments = parser.parse_args()
    libraries = [file for file in arguments.libraries.iterdir() if file.is_file() and not file.is_symlink()]
    for library in libraries:
        forget_environment(library)
    write_notices([file for file in libraries if not file.name.startswith(NOT_FROM_CONDA)], arguments.notices)


if __name__ == "__main__":
    main()
