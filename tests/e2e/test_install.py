"""The installed tree, moved, as a user's own project sees it."""

import os
import shutil
import subprocess

from sluice_tools.program import ROOT
from support import CONFIGS, blocks_of


def output_of(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_the_example_builds_against_the_cmake_package(tmp_path):
    cmake = ROOT / "build/env/bin/cmake"
    output_of(cmake, "--install", ROOT / "build/release", "--prefix", tmp_path / "installed")
    prefix = shutil.move(tmp_path / "installed", tmp_path / "moved")
    assert len(list((prefix / "include").rglob("*.h"))) == 3

    compiler = shutil.which("g++") or os.environ["CXX"]  # the system's own, where there is one
    options = [
        f"-DCMAKE_PREFIX_PATH={prefix}",
        f"-DCMAKE_CXX_COMPILER={compiler}",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
    ]
    project = shutil.copytree(ROOT / "examples/library", tmp_path / "project")
    manual = dict(blocks_of(ROOT / "docs/library.md"))
    (project / "app.cpp").write_text(manual["cpp"])
    with (project / "CMakeLists.txt").open("a") as lists:
        lists.write(manual["cmake"])
    output_of(cmake, "-S", project, "-B", tmp_path / "build", "-GNinja", *options)
    output_of(cmake, "--build", tmp_path / "build")
    printed = output_of(tmp_path / "build/three-stages", CONFIGS / "three-stage", tmp_path / "bundle", env={})
    assert printed.split() == ["20", "24", "28", "69"]
    assert output_of(tmp_path / "build/app", cwd=ROOT, env={}) == "23\n"

    assert "is valid" in output_of(prefix / "bin/sluice", "check", tmp_path / "bundle", env={})
    for program in (prefix / "bin/sluice", next(prefix.glob("lib*/libsluice.so"))):
        assert str(ROOT / "build/env") not in output_of("ldd", program)
