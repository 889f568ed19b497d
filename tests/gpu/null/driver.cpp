// libcuda: what Sluice's CUDA module and the provider call of the driver.
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "tests/gpu/null/entry.h"

using namespace null_gpu;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

NULL_GPU_COUNTED(cuCtxPopCurrent_v2)
NULL_GPU_COUNTED(cuCtxPushCurrent_v2)
NULL_GPU_COUNTED(cuCtxSetCurrent)
NULL_GPU_COUNTED(cuThreadExchangeStreamCaptureMode)
NULL_GPU_COUNTED(cuCtxEnablePeerAccess)
NULL_GPU_COUNTED(cuDevicePrimaryCtxRelease_v2)
NULL_GPU_COUNTED(cuEventDestroy_v2)
NULL_GPU_COUNTED(cuEventQuery)
NULL_GPU_COUNTED(cuEventRecord)
NULL_GPU_COUNTED(cuEventSynchronize)
NULL_GPU_COUNTED(cuFuncSetAttribute)
NULL_GPU_COUNTED(cuMemcpyPeerAsync)
NULL_GPU_COUNTED(cuModuleUnload)
NULL_GPU_COUNTED(cuStreamDestroy_v2)
NULL_GPU_COUNTED(cuStreamWaitEvent)
NULL_GPU_COUNTED(cuTensorMapEncodeTiled)
NULL_GPU_CREATES(cuCtxGetCurrent)
NULL_GPU_CREATES(cuDevicePrimaryCtxRetain)
NULL_GPU_CREATES(cuEventCreate)
NULL_GPU_CREATES(cuModuleGetFunction)
NULL_GPU_CREATES(cuModuleLoadData)
NULL_GPU_CREATES(cuStreamCreate)

int cuInit() {
  static std::once_flag first;
  std::call_once(first, [] {
    const char* queues = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");  // NOLINT(concurrency-mt-unsafe)
    count("hardware queues", queues != nullptr ? std::strtol(queues, nullptr, 10) : 8);
  });
  return call(__func__);
}

int cuGetErrorName(int /*error*/, const char** name) {
  return give(name, "NULL_GPU_ERROR");
}
int cuGetErrorString(int /*error*/, const char** text) {
  return give(text, "as the null GPU was told");
}
int cuDeviceGetCount(int* devices) {
  return give(devices, 1);
}
int cuDeviceGet(int* device, int ordinal) {
  return give(device, ordinal);
}
int cuDeviceCanAccessPeer(int* possible) {
  return give(possible, 0);
}
int cuDeviceTotalMem_v2(std::size_t* bytes) {
  return give(bytes, kMemoryBytes);
}
int cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  return give(free, *total = kMemoryBytes);
}
int cuEventElapsedTime_v2(float* milliseconds) {
  return give(milliseconds, 0.01F);
}

int cuDeviceGetName(char* name, int room) {
  std::snprintf(name, room, "%s", kName);
  return 0;
}

int cuMemAlloc_v2(void** memory, std::size_t bytes) {
  return unless_failing(call(__func__), [&] { *memory = allocate(Place::kDevice, bytes); });
}

int cuMemHostAlloc(void** memory, std::size_t bytes) {
  return unless_failing(call(__func__), [&] { *memory = allocate(Place::kPinned, bytes); });
}

int cuMemFree_v2(void* memory) {
  return unless_failing(call(__func__), [&] { release(memory); });
}

int cuMemFreeHost(void* memory) {
  return unless_failing(call(__func__), [&] { release(memory); });
}

int cuModuleGetGlobal_v2(void** variable) {
  static void* const shared = allocate(Place::kDevice, 256);
  return give(variable, shared);
}

int cuMemcpyHtoDAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
  return unless_failing(enqueue(__func__, stream), [&] { copy(to, true, from, false, bytes); });
}

int cuMemcpyDtoHAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
  return unless_failing(enqueue(__func__, stream), [&] { copy(to, false, from, true, bytes); });
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, std::size_t bytes, void* stream) {
  return unless_failing(enqueue(__func__, stream), [&] { copy(to, true, from, true, bytes); });
}

int cuMemsetD8Async(void* device, unsigned char value, std::size_t bytes, void* stream) {
  return unless_failing(enqueue(__func__, stream), [&] { fill(device, value, bytes); });
}

int cuLaunchKernel(void* /*kernel*/, unsigned /*grid_x*/, unsigned /*grid_y*/, unsigned /*grid_z*/,
                   unsigned /*block_x*/, unsigned /*block_y*/, unsigned /*block_z*/,
                   unsigned /*shared_bytes*/, void* stream) {
  return enqueue("kernel", stream);
}
}
// NOLINTEND(readability-identifier-naming)
