import pytest

from gpu_support import REAL_GPUS, Cuda, NullGpu, require
from sluice_tools.program import ROOT


@pytest.fixture
def opencl(monkeypatch):
    if not REAL_GPUS:
        monkeypatch.setenv("OCL_ICD_VENDORS", str(ROOT / "build/pocl-env/etc/OpenCL/vendors"))
        monkeypatch.setenv("POCL_CACHE_DIR", str(ROOT / "build/pocl-cache"))
    require("opencl:0")


@pytest.fixture
def cuda(monkeypatch, tmp_path_factory):
    return Cuda(monkeypatch, tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def provider(cuda):
    return cuda.with_provider()


@pytest.fixture
def null_gpu(monkeypatch, tmp_path_factory):
    return NullGpu(monkeypatch, tmp_path_factory.mktemp("null"))
