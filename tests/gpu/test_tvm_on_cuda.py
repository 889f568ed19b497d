"""TVM's own CUDA host code."""

import struct

import numpy as np
import pytest

from gpu_support import assert_equals_cpu_build, gpu_build, require
from sluice_tools.client import assert_same
from support import floats, refusal, run, sluice
from tvm_support import write_pipeline

pytestmark = pytest.mark.threads


@pytest.mark.parsers
def test_kernels_get_their_arguments_sizes_and_stream(cuda, tmp_path):
    x = floats(1536)
    assert_same(run(gpu_build("cuda_launches"), {"x": x}, tmp_path), {"output_0": 2.5 * x[::-1] + 7})
    cuda.only_double()
    *_, upload, barrier, first, second, download = cuda.take_calls("launch", "barrier", "upload", "download")
    assert [call["call"] for call in (upload, barrier, download)] == ["upload", "barrier", "download"]
    assert (first["grid"], first["block"], first["shared_bytes"]) == ([4, 3, 2], [8, 4, 2], 0)
    assert (second["grid"], second["block"], second["shared_bytes"]) == (
        [48, 1, 1],
        [32, 1, 1],
        4 * (31 * 528 + 1),
    )
    assert first["arguments"] == ["memory", "memory", *struct.unpack("I", struct.pack("f", 2.5))]
    assert second["arguments"] == ["memory", "memory", 7]
    assert first["stream"] == second["stream"]
    assert len({upload["stream"], first["stream"], download["stream"]}) == 3


def test_a_model_with_halves_runs_whole_and_in_stages_on_one_gpu(cuda, tmp_path):
    assert_equals_cpu_build(gpu_build("cuda"), "cuda", tmp_path, "--device=cuda:0")
    sluice("export", gpu_build("cuda"), "--stages=3", "--device=cuda:0", "-o", tmp_path / "bundle")
    assert_equals_cpu_build(tmp_path / "bundle", "cuda", tmp_path)
    cuda.only_double()
    cuda.take_calls()
    answer = run(tmp_path / "bundle", {"data": floats(1, 4, 24, 24)}, tmp_path)
    assert answer["output_1"].dtype == np.float16
    downloads = cuda.take_calls("download", "peer", "nccl", "copy")
    assert sorted(call["bytes"] for call in downloads) == sorted(tensor.nbytes for tensor in answer.values())


@pytest.mark.parametrize("link", ["peer", "nccl"])
def test_its_stages_share_the_links(cuda, link, tmp_path):
    require("cuda:1")
    flags = ["--stages=2", "--device=cuda:1", "--device=cuda:0", "--link", link]
    assert_equals_cpu_build(gpu_build("cuda"), "cuda", tmp_path, *flags)
    cuda.only_double()
    assert {call["call"] for call in cuda.take_calls("peer", "nccl")} == {link}


@pytest.mark.parametrize(
    ("orders", "cause"),
    [
        ("devices 0", "cuInit failed with CUDA error 100"),
        ("fail cuModuleLoadData 209", "another generation of GPU"),
        ("fail cuModuleLoadData 222", "update the driver"),
        ("memory 20000", "cuda:0 is out of memory"),
        ("fail cuLaunchKernel 701 2", "cuLaunchKernel failed with CUDA error 701"),
    ],
)
def test_a_failed_start_names_its_cause_and_leaks_nothing(cuda, orders, cause):
    cuda.only_double(orders)
    assert cause in refusal("check", gpu_build("cuda"))


def test_a_stage_that_finds_every_gpu_taken_gets_an_error(cuda, tmp_path):
    cuda.only_double("devices 1")
    stage = {"model": str(gpu_build("cuda_launches"))}
    stages = {
        "a": stage | {"device": "cuda:0", "inputs": {"x": "input.x"}},
        "b": stage | {"inputs": {"x": "a.0"}},
    }
    assert "none is free for them" in refusal(
        "profile", write_pipeline(tmp_path, stages, y="b.0"), "--no-replicas"
    )


def test_it_does_not_run_on_opencl(cuda, opencl):
    assert "it was compiled for cuda" in refusal("profile", gpu_build("cuda"), "--device=opencl:0")
    assert "it was compiled for opencl" in refusal("profile", gpu_build("opencl_mlp"), "--device=cuda:0")
