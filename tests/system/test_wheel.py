"""The Python package, installed by pip into a new virtual environment outside the checkout."""

import os
import subprocess
import sys

import pytest

from python_support import write_moody
from sluice_tools.client import infer_all
from sluice_tools.program import ROOT, Daemon
from sluice_tools.real_tvm import FIXTURES
from support import floats, save_layers, sluice

JOB = """
import pathlib, sys
import numpy as np
import sluice

request = {"t0": np.random.default_rng(0).random((2, 256), np.float32)}
sluice.partition("layers.onnx", "bundle", stages=2)
with sluice.Pipeline("bundle") as cut, sluice.Pipeline("layers.onnx", stages=1) as whole:
    assert len(cut.stages) == 2
    for name, array in whole.run(request).items():
        np.testing.assert_allclose(cut.run(request)[name], array, atol=1e-4)
with sluice.Pipeline("pipeline.yaml") as pipeline:
    assert pipeline.run({"x": np.float32([[1, 2, 3, 4]])})["y"].tolist() == [[2, 4, 6, 8]]
    assert sys.argv[1] not in pathlib.Path("/proc/self/maps").read_text().replace(sys.base_prefix, "")
package = pathlib.Path(sluice.__file__).parent
assert all((package / name).exists() for name in ("py.typed", "_native.pyi", "notices/onnxruntime", "notices/nanobind"))
"""
JOB_WITH_ENGINES = """
import pathlib, sys
import numpy as np
import sluice

request = {"t0": np.random.default_rng(0).random((2, 256), np.float32)}
with sluice.Pipeline("layers.onnx", engine="openvino") as other, sluice.Pipeline("layers.onnx") as plain:
    np.testing.assert_allclose(other.run(request)["t12"], plain.run(request)["t12"], atol=1e-4)
    assert "sluice/openvino/libopenvino_intel_cpu_plugin" in pathlib.Path("/proc/self/maps").read_text()
model = pathlib.Path(sys.argv[1])
with sluice.Pipeline("in-wasm") as pipeline:
    answer = pipeline.run(dict(np.load(model / "requests/0.npz")))["output_0"]
    np.testing.assert_allclose(answer, np.load(model / "answers/0.npz")["output_0"], atol=1e-5)
"""


@pytest.mark.parametrize("origin", ["wheel", "git_url"])
def test_it_runs_the_main_job(origin, tmp_path):
    wanted = f"git+file://{ROOT}" if origin == "git_url" else next(ROOT.glob("build/packages/sluice-*.whl"))
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CXX")}
    variables["PATH"] = ":".join(part for part in os.get_exec_path() if not part.startswith(str(ROOT)))
    scripts = tmp_path / "venv/bin"
    write_moody(tmp_path)
    save_layers(tmp_path / "layers.onnx")
    sluice("export", FIXTURES / "wasm/pooling/llvm", "-o", tmp_path / "in-wasm")
    for command in (
        [sys.executable, "-m", "venv", scripts.parent],
        [scripts / "pip", "install", "--quiet", wanted],
        [scripts / "python", "-c", JOB, ROOT],
        [scripts / "pip", "install", "--quiet", *ROOT.glob("build/packages/sluice_*.whl")],
        [scripts / "python", "-c", JOB_WITH_ENGINES, FIXTURES / "wasm/pooling"],
    ):
        subprocess.run(command, cwd=tmp_path, env=variables, check=True)
    with Daemon(
        tmp_path / "pipeline.yaml", "--name=m", program=scripts / "sluice", launcher=["env", "-i"]
    ) as daemon:
        x = floats(3, 4)
        assert (infer_all(daemon.address, "m", [{"x": x}])[0]["y"] == 2 * x).all()
