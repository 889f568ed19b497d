#include "gpu/cuda/status.h"

#include <algorithm>
#include <array>

namespace sluice::gpu::cuda {
namespace {

// By number, since older toolkits lack some of the names: an ECC, NVLink or contained error, a bad address, a
// time-out, a kernel's assertion or exception, a client that MPS ended, and a failed external device.
constexpr std::array kStickyErrors{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};

std::string describe(CUresult result, const char* call) {
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  if (text == nullptr)
    text = result == CUDA_ERROR_STUB_LIBRARY ? "the driver library is a stub" : "no reason";
  return std::string(call) + " failed with CUDA error " + std::to_string(result) + ": " + text;
}

}  // namespace

FirstFault& first_fault() {
  static auto* fault = new FirstFault;  // never destroyed: tensors may outlive main
  return *fault;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  if (std::ranges::count(kStickyErrors, static_cast<int>(result)) > 0)
    first_fault().raise(describe(result, call));
  throw std::runtime_error(describe(result, call));
}

void check_ordering(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) first_fault().raise(describe(result, call));
}

}  // namespace sluice::gpu::cuda
