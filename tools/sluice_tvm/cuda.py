"""CUDA libraries from a build of TVM that has no CUDA code generator.

The host code, the graph and the launch parameters are TVM's own. The kernels come from its OpenCL generator,
and a few macros make them CUDA for nvcc. Those with no barrier also become serial C++, for the tests' double.
"""

import json
import os
import re
import struct
import subprocess
from pathlib import Path
from typing import Any

import tvm

NO_VECTORS = {"tir.disable_vectorize": True}
TWIN_HEADER = Path(__file__).parents[2] / "tests/transport/double/twin.h"
LINK = [os.environ.get("CXX", "c++"), "-std=c++20", "-O1", "-w", "-shared", "-fPIC", "-o"]

SHARED_MACROS = """
#define __global
#define restrict __restrict__
#define convert_int(value) int(value)
#define convert_half(value) half(value)
#define convert_float(value) float(value)
typedef unsigned uint;
"""
CUDA_MACROS = """
#include <cuda_fp16.h>
#define __kernel extern "C" __global__
#define __local __shared__
#define barrier(fence) __syncthreads()
#define get_group_id(axis) (axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z)
#define get_local_id(axis) (axis == 0 ? threadIdx.x : axis == 1 ? threadIdx.y : threadIdx.z)
extern "C" { __device__ unsigned __tvm_global_barrier_state; }
"""
TWIN_MACROS = f"""
#include <algorithm>
#include <cmath>
#include <utility>
#include "{TWIN_HEADER}"
using std::max, std::min, std::exp;
using half = _Float16;
static const TwinCall* now;
#define __kernel static
#define get_group_id(axis) now->block_index[axis]
#define get_local_id(axis) now->thread_index[axis]
template <typename... T>
void call_kernel(void (*kernel)(T...), const TwinCall& call) {{
  now = &call;
  [&]<size_t... i>(std::index_sequence<i...>) {{
    kernel(*static_cast<T*>(call.arguments[i])...);
  }}(std::index_sequence_for<T...>());
}}
"""


@tvm.register_func("target.build.cuda", override=True)  # type: ignore[untyped-decorator]
def build_kernels(module: Any, _target: Any) -> Any:
    return tvm.get_global_func("target.build.opencl")(module, tvm.target.Target("opencl"))


def sized(value: bytes) -> bytes:
    return struct.pack("<Q", len(value)) + value


def text(value: str) -> bytes:
    return sized(value.encode())


def listed(items: list[bytes]) -> bytes:
    return struct.pack("<Q", len(items)) + b"".join(items)


def type_bytes(name: str) -> bytes:
    kind = tvm.DataType(name)
    return struct.pack("<BBH", kind.type_code, kind.bits, kind.lanes)


def blob_of(kernels: dict[str, Any], image_format: str, image: bytes) -> bytes:
    described = [
        2 * text(name)
        + listed([type_bytes(kind) for kind in kernel["arg_types"]])
        + listed([text(tag) for tag in kernel["launch_param_tags"]])
        for name, kernel in kernels.items()
    ]
    tree = [listed([struct.pack("<Q", number) for number in row]) for row in ([0, 1, 1], [1])]
    cuda = text("cuda") + text(image_format) + listed(described) + sized(image)
    return sized(listed([text("_lib"), cuda, text("_import_tree") + b"".join(tree)]))


def save_parts(host: Any, work: Path) -> tuple[dict[str, Any], str]:
    """Writes host.o and kernels.cu. Returns the kernels' descriptions and their source."""
    work.mkdir()
    host.save(str(work / "host.o"))
    (device,) = host.imported_modules
    device.save(str(work / "kernels.cl"))
    source = SHARED_MACROS + re.sub(r"#ifdef cl_khr_fp16.*?#endif", "", device.get_source(), flags=re.DOTALL)
    (work / "kernels.cu").write_text(CUDA_MACROS + source)
    return json.loads((work / "kernels.tvm_meta.json").read_text())["func_info"], source


def link(blob: bytes, library: Path, work: Path) -> None:
    array = ",".join(map(str, blob))
    (work / "blob.cpp").write_text(f'extern "C" const unsigned char __tvm_dev_mblob[] = {{{array}}};')
    subprocess.run([*LINK, str(library), "-Wl,--as-needed", "host.o", "blob.cpp"], cwd=work, check=True)


def export_library(host: Any, library: Path, work: Path) -> None:
    """With PTX, for the double or any GPU. `work` keeps the twins, which the PTX names by their path."""
    kernels, source = save_parts(host, work)
    twins = [f'extern "C" void {k}_twin(const TwinCall& call) {{ call_kernel({k}, call); }}' for k in kernels]
    (work / "twins.cpp").write_text("\n".join([TWIN_MACROS, source, *twins]))
    subprocess.run([*LINK, "twins.so", "twins.cpp"], cwd=work, check=True)
    subprocess.run(["nvcc", "-w", "-ptx", "-arch=compute_75", "kernels.cu"], cwd=work, check=True)
    ptx = f"// twin: {work / 'twins.so'}\n" + (work / "kernels.ptx").read_text()
    link(blob_of(kernels, "ptx", ptx.encode()), library, work)


def export_fatbin_library(host: Any, architecture: str, library: Path, work: Path) -> None:
    """With machine code for one generation of GPU, as TVM usually writes it."""
    kernels, _ = save_parts(host, work)
    # OpenCL source has no launch bounds. With 64 registers a thread, a block of any size fits.
    flags = ["-w", "-fatbin", f"-arch={architecture}", "-maxrregcount=64"]
    subprocess.run(["nvcc", *flags, "kernels.cu"], cwd=work, check=True)
    link(blob_of(kernels, "cubin", (work / "kernels.fatbin").read_bytes()), library, work)
