"""Pruning, against what NVIDIA's own tools write."""

import subprocess

import pytest

from sluice_kit.packing import fatbin


@pytest.fixture(scope="module")
def fatbin_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fatbins")
    (folder / "kernel.cu").write_text("__global__ void twice(float* x) { x[threadIdx.x] *= 2; }")

    def compile_for(*architectures):
        codes = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
        subprocess.run(["nvcc", "-fatbin", *codes, "kernel.cu"], cwd=folder, check=True)
        return (folder / "kernel.fatbin").read_bytes()

    return compile_for


def test_a_pruned_fatbin_is_the_one_that_nvcc_writes_for_that_gpu_alone(fatbin_for):
    many, other = fatbin_for(80, 90, 120), fatbin_for(120)
    section = bytearray(many + bytes(8) + other + many)
    assert fatbin.prune(section, 90) == 2
    pruned = fatbin_for(90).ljust(len(many), b"\0")
    assert section == pruned + bytes(8) + other + pruned
