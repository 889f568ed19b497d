#pragma once

#include <cuda.h>

#include <memory>
#include <stdexcept>
#include <string>

// Owners of the CUDA driver's objects, for a peer that links nothing of Sluice's.
namespace kit {

inline void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error(std::string(call) + " failed with CUDA error " + std::to_string(result));
}

// The provider uses this context too.
inline void enter_first_gpu() {
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(cuInit(0), "cuInit");
  check(cuDeviceGet(&device, 0), "cuDeviceGet");
  check(cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
  check(cuCtxSetCurrent(context), "cuCtxSetCurrent");
}

using Stream = std::unique_ptr<CUstream_st, CUresult (*)(CUstream)>;
using Event = std::unique_ptr<CUevent_st, CUresult (*)(CUevent)>;
using Memory = std::unique_ptr<void, CUresult (*)(void*)>;

inline Stream make_stream() {
  CUstream stream = nullptr;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  return {stream, cuStreamDestroy};
}

inline Event make_event() {
  CUevent event = nullptr;
  check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
  return {event, cuEventDestroy};
}

inline Memory pinned_memory(std::size_t bytes) {
  void* data = nullptr;
  check(cuMemHostAlloc(&data, bytes, 0), "cuMemHostAlloc");
  return {data, cuMemFreeHost};
}

inline CUdeviceptr address_of(void* data) {
  return reinterpret_cast<CUdeviceptr>(data);
}

inline Memory device_memory(std::size_t bytes) {
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, bytes), "cuMemAlloc");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
  return {reinterpret_cast<void*>(address), [](void* data) { return cuMemFree(address_of(data)); }};
}

inline void record(const Event& event, const Stream& stream) {
  check(cuEventRecord(event.get(), stream.get()), "cuEventRecord");
}

inline void wait_for(const Event& event, const Stream& stream) {
  check(cuStreamWaitEvent(stream.get(), event.get(), 0), "cuStreamWaitEvent");
}

inline void synchronize(const Event& event) {
  check(cuEventSynchronize(event.get()), "cuEventSynchronize");
}

}  // namespace kit
