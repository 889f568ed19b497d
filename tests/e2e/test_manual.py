"""The manual's commands, files and links, run as they are written but for their addresses."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import yaml

from generation_support import DECODER, add_tokenizer
from sluice_tools import chains
from sluice_tools.program import ROOT, Daemon
from sluice_tools.real_tvm import FIXTURES, read_folder
from sluice_tools.three_stage import EXAMPLE
from support import CONFIGS, blocks_of, floats, parse, reserved_address, save, sluice

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]

# They need root, a cluster, a download or a long build. tests/{system,hosts,kit}, `make test-transport` and
# `make decoders` cover them.
ELSEWHERE = {
    "sudo",
    "docker",
    "kubectl",
    "deploy/build-images.sh",
    "deploy/deploy.sh",
    "pip",
    "python3",
    "cmake",
    "ctest",
    "tar",
    "gpu-kit/run",
}


def furnish(folder, page):
    """The files that the page takes its reader to have."""
    shutil.copytree(CONFIGS, folder / "configs")
    text = "g (float[N,3,?,?] image) => (float[N,3,?,?] scores) { a = Conv(image, w) b = Relu(a) scores = Conv(b, w) }"
    save(parse(text, weights={"w": floats(3, 3, 1, 1)}), folder / "model.onnx")
    image = floats(1, 3, 224, 224)
    np.save(folder / "cat.npy", image)
    (folder / "requests").mkdir()
    np.savez(folder / "requests/cat.npz", image=image)
    sluice("export", "model.onnx", "--cut=b", "-o", "bundle", cwd=folder)
    if page.stem == "chains":
        text = "g (float[N,3,224,224] image) => (float[N,1000] logits)"
        text += "{ a = GlobalAveragePool(image) b = Flatten(a) logits = MatMul(b, w) }"
        save(parse(text, weights={"w": floats(3, 1000)}), folder / "model.onnx")
        (folder / "labels.txt").write_text("\n".join(map(str, range(1000))))
        (folder / "cat.jpg").write_bytes(chains.jpeg(0, (640, 480)))
    if page.stem == "engines":
        (folder / "samples").mkdir()
        for seed in range(4):
            np.savez(folder / f"samples/{seed}.npz", image=floats(1, 3, 224, 224, seed=seed))
    if page.stem == "state":
        text = "g (float[N,4] x, float[N,4] total) => (float[N,4] y, float[N,4] total_next)"
        save(text + "{ total_next = Add(total, x) y = Neg(total_next) }", folder / "counter.onnx")
    if page.stem == "generation":
        add_tokenizer(DECODER.save(folder / "smollm2", "group-query"))
    if page.stem == "triton":
        (folder / "model_repository/net/1").mkdir(parents=True)
        shutil.copy(folder / "model.onnx", folder / "model_repository/net/1")
    if page.stem == "tvm":
        shutil.copytree(FIXTURES / "forms/model", folder / "deploy")
        shutil.copy(FIXTURES / "forms/factory.so", folder / "model.so")
        shutil.copytree(FIXTURES / "wasm/pooling/llvm", folder / "wasm-build")
        shutil.copy(FIXTURES / "micro/pooling/graph_c.tar", folder / "graph-model.tar")
        shutil.copy(FIXTURES / "micro/pooling/aot_c.tar", folder / "aot-model.tar")
        np.save(folder / "cat.npy", read_folder(FIXTURES / "forms/requests")[0]["data"])


class Reader:
    """Types a page into a shell. Its daemons take free ports, and stay until the page ends."""

    def __init__(self, folder, daemons):
        self.folder, self.daemons = folder, daemons
        self.far = daemons.enter_context(reserved_address())
        self.daemon = None

    def readdress(self, text):
        text = re.sub(r"(far|0\.0\.0\.0):8001", self.far, text)
        if self.daemon:
            text = re.sub(r"(localhost|127\.0\.0\.1):8000", self.daemon.address, text)
        return text

    def serve(self, *arguments):
        launcher = ["env", f"--chdir={self.folder}"]
        grpc = None if "--grpc" in arguments else "127.0.0.1:0"
        self.daemon = self.daemons.enter_context(Daemon(*arguments, launcher=launcher, grpc=grpc))

    def output_of(self, *command):
        return subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True, check=True).stdout

    def sh(self, text):
        for line in re.findall(r"(?:[^\n'#]|'[^']*'|#.*)+", text):
            program, *arguments = (
                word for word in shlex.split(self.readdress(line), comments=True) if word != "&"
            )
            if program == "make":
                targets = [word for word in arguments if "=" not in word] or ["all"]
                rules = (ROOT / "Makefile").read_text() + (ROOT / "tools/kit/kit.mk").read_text()
                assert re.search(rf"^{targets[0]}:", rules, re.M), line
            elif program == "curl":
                assert json.loads(self.output_of("curl", "--noproxy", "*", "--fail", *arguments))["outputs"]
            elif program == "python3" and arguments[0] == "-c":
                self.output_of(sys.executable, *arguments)
            elif program.endswith("sluice") and arguments[0] == "serve":
                self.serve(*arguments[1:])
            elif program.endswith("sluice"):
                sluice(*arguments, cwd=self.folder)
            else:
                assert program in ELSEWHERE, line

    def python(self, text):
        if name := re.match(r"# (\S+\.py)\n", text):
            (self.folder / name[1]).write_text(text)
        else:
            package = f"PYTHONPATH={ROOT}/build/python"
            assert self.output_of("env", package, sys.executable, "-c", self.readdress(text))

    def yaml(self, text):
        name = re.match(r"# (\S+)\n", text)[1]
        (self.folder / name).write_text(text)


# tests/gpu has the commands that need a GPU, tests/models the chains in examples/, and test_install.py the C++.
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p.stem != "gpus" and blocks_of(p)],
    ids=lambda page: page.stem,
)
def test_a_page_works_as_written(page, tmp_path):
    furnish(tmp_path, page)
    with ExitStack() as daemons:
        reader = Reader(tmp_path, daemons)
        if page.stem == "serving":
            reader.serve(EXAMPLE, "--name=example")
        for language, text in blocks_of(page):
            if language not in ("cpp", "cmake", "text") and "examples/" not in text:
                getattr(reader, language)(text)


def test_the_links_of_the_gpu_page_fit_the_example(tmp_path):
    (links,) = (
        yaml.safe_load(text) for language, text in blocks_of(ROOT / "docs/gpus.md") if language == "yaml"
    )
    pipeline = yaml.safe_load(EXAMPLE.read_text())
    pipeline["stages"]["second"] |= links["stages"]["second"]
    file = shutil.copytree(EXAMPLE.parent, tmp_path / "example") / EXAMPLE.name
    file.write_text(yaml.safe_dump(links | pipeline))
    sluice("inspect", file)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_each_folder_uses_just_what_the_architecture_says():
    rows = re.findall(
        r"^\| `((?:src/|scheduler|partitioner)[\w/]*)` \|.*\|(.*)\|$",
        (ROOT / "docs/architecture.md").read_text(),
        re.M,
    )
    folders = [folder for folder, _ in rows]
    common = folders[:3]

    def folder_of(file):
        return max((folder for folder in folders if file.is_relative_to(ROOT / folder)), key=len)

    files = {
        file
        for top in ("src", "scheduler", "partitioner")
        for file in (ROOT / top).rglob("*")
        if file.suffix in (".h", ".cpp")
    }
    used = {folder: set() for folder in folders}
    for file in files:
        for header in re.findall(r'#include "(.*)"', file.read_text()):
            for found in {ROOT / header, ROOT / "src" / header} & files:
                assert folders.index(folder_of(found)) <= folders.index(folder_of(file)), (
                    f"{file} includes {header}"
                )
                used[folder_of(file)].add(folder_of(found))
    for folder, uses in rows:
        others = {each.removeprefix("src/") for each in used[folder] - {folder, *common}}
        assert others == set(uses.replace(",", " ").split()), folder
        assert folder.startswith("src/engines/") or not any(each.startswith("engines/") for each in others), (
            folder
        )
