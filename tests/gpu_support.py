"""Where the GPU tests run: on PoCL, the double and the null GPU, or with SLUICE_REAL_GPUS on real ones."""

import json
import os
from collections import Counter
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest

from sluice_tools.client import assert_same
from sluice_tools.program import ROOT, SLUICE, sluice_json
from sluice_tools.real_tvm import FIXTURES
from support import floats, parse, save
from tvm_support import answers_of, tvm_answers

REAL_GPUS = bool(os.environ.get("SLUICE_REAL_GPUS"))
BUILD = ROOT / "build/release" if SLUICE.parents[1] == ROOT / "build" else SLUICE.parents[1]
DOUBLE = BUILD / "tests/transport/double"
NULL_GPU = BUILD / "tests/gpu/null-gpu"
CUDA_ONNXRUNTIME = ROOT / f"build/cuda-provider/onnxruntime/capi/libonnxruntime.so.{onnxruntime.__version__}"


def require(device):
    listed = sluice_json("devices")
    if device not in [gpu["device"] for gpu in listed["gpus"]]:
        reason = f"needs {device}: {listed['gpu_errors'].get(device.split(':')[0], 'there are fewer')}"
        (pytest.skip if REAL_GPUS else pytest.fail)(reason)


class Cuda:
    """Makes the programs that a test starts find CUDA devices. See tests/transport/double/machine.h."""

    def __init__(self, patch, folder):
        self.patch, self.folder = patch, folder
        if REAL_GPUS:
            require("cuda:0")
            return
        if not (DOUBLE / "libcuda.so.1").exists():
            pytest.skip("needs the CUDA toolkit and NCCL")
        patch.setenv("LD_LIBRARY_PATH", str(DOUBLE))
        patch.setenv("CUDA_DOUBLE_LOG", str(folder / "calls"))
        patch.setenv("CUDA_DOUBLE_ORDERS", str(folder / "orders"))

    def with_provider(self):
        if not REAL_GPUS:
            self.patch.setenv("SLUICE_ONNXRUNTIME", str(DOUBLE / "libprovider-double.so"))
        elif not sluice_json("devices")["onnxruntime"]["cuda_provider"]:
            pytest.fail("there is a GPU, so $SLUICE_ONNXRUNTIME must name a CUDA build")
        return self

    def only_double(self, orders=""):
        if REAL_GPUS:
            pytest.skip("needs the double")
        self.patch.setenv("CUDA_DOUBLE", orders)

    def order_now(self, orders):
        (self.folder / "next").write_text(orders)
        (self.folder / "next").rename(self.folder / "orders")

    def take_calls(self, *kinds):
        calls = [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]
        (self.folder / "calls").unlink()
        return [call for call in calls if call["call"] in kinds]


class NullGpu:
    """Makes the programs that a test starts run the real CUDA provider. See tests/gpu/null/null_gpu.h."""

    def __init__(self, patch, folder):
        if REAL_GPUS:
            pytest.skip("needs the null GPU")
        self.file = folder / "counts"
        patch.setenv("SLUICE_ONNXRUNTIME", str(CUDA_ONNXRUNTIME))
        patch.setenv("LD_LIBRARY_PATH", str(NULL_GPU))
        patch.setenv("NULL_GPU_COUNTS", str(self.file))
        # A launch of its graphs does nothing, so they would win every race. Only their own tests allow them.
        patch.setenv("NULL_GPU_FAIL", "cudaStreamBeginCapture 801 0")

    def counts(self):
        """Those of the program that started last."""
        records = np.fromfile(self.file, [("name", "S56"), ("count", np.int64)])
        return Counter({name.decode(): int(count) for name, count in records})

    @contextmanager
    def counting(self):
        """Gives a counter that, after the block, holds what a running program did in it."""
        before, counted = self.counts(), Counter()
        yield counted
        counted.update(self.counts())
        counted.subtract(before)


FIRST = ROOT / "configs/three-stage/first.onnx"


def gpu_build(fixture):
    return FIXTURES / fixture / "gpu"


def assert_equals_cpu_build(source, fixture, folder, *flags):
    actual = answers_of(source, FIXTURES / fixture / "requests", folder, *flags)
    for found, wanted in zip(actual, tvm_answers(fixture), strict=True):
        assert_same(found, wanted, 1e-4)


def save_skipping_model(path):
    """Cut after a, b and c, its tensors skip stages, and one of them is a shape. N is any size."""
    text = """g (float[N,16] x) => (float[N,16] y, float[N,16] b) {
        m0 = MatMul(x, w0)  a = Tanh(m0)
        shape = Shape(a)  m1 = MatMul(a, w1)  spread = Expand(m1, shape)  b = Tanh(spread)
        m2 = MatMul(b, w2)  flat = Flatten<axis=0>(m2)  back = Reshape(flat, shape)  c = Add(back, a)
        m3 = MatMul(c, w3)  sum = Add(m3, b)  y = Add(sum, x) }"""
    return save(parse(text, weights={f"w{i}": floats(16, 16, seed=i) / 4 for i in range(4)}), path)


def rows_of_changing_sizes(count):
    sizes = np.random.default_rng(0).integers(1, 200, count)
    return [{"x": floats(int(size), 16, seed=seed)} for seed, size in enumerate(sizes)]
