#include "gpu/cuda/context.h"

#include "gpu/cuda/launch_gate.h"
#include "gpu/cuda/program.h"
#include "gpu/cuda/status.h"
#include "gpu/cuda/stream.h"

namespace sluice::gpu::cuda {
namespace {

// By default, allocating or waiting for an event fails while any thread captures a graph as ONNX Runtime
// does.
void ignore_captures_of_other_threads() noexcept {
  static thread_local bool is_relaxed = false;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (!is_relaxed) is_relaxed = cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
}

}  // namespace

CudaContext::CudaContext(int index) : index_(index) {
  check(cuDeviceGet(&device_, index), "cuDeviceGet");
  check(cuDevicePrimaryCtxRetain(&handle_, device_), "cuDevicePrimaryCtxRetain");
}

CudaContext::~CudaContext() {
  if (try_to_enter()) {
    for (CUevent event : idle_events_) cuEventDestroy(event);
  }
  cuDevicePrimaryCtxRelease(device_);
}

void CudaContext::enter() const {
  ignore_captures_of_other_threads();
  check_ordering(cuCtxSetCurrent(handle_), "cuCtxSetCurrent");
}

bool CudaContext::try_to_enter() const noexcept {
  ignore_captures_of_other_threads();
  return cuCtxSetCurrent(handle_) == CUDA_SUCCESS;
}

CUevent CudaContext::take_event() {
  enter();
  CUevent event = nullptr;
  const Lock lock(mutex_);
  if (idle_events_.empty()) {
    check_ordering(cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC), "cuEventCreate");
  } else {
    event = idle_events_.back();
    idle_events_.pop_back();
  }
  return event;
}

// Reuse is safe: recording an event again does not affect a stream that already waits for it.
void CudaContext::return_event(CUevent event) {
  const Lock lock(mutex_);
  idle_events_.push_back(event);
}

std::unique_ptr<Stream> CudaContext::make_stream() {
  return std::make_unique<CudaStream>(shared_from_this());
}

std::shared_ptr<void> CudaContext::allocate(Memory memory, std::size_t bytes) {
  enter();
  const bool pinned = memory == Memory::kPinned;
  void* host = nullptr;
  CUdeviceptr address = 0;
  const LaunchGate::Pass allocating;
  const CUresult result =
      pinned ? cuMemHostAlloc(&host, bytes, CU_MEMHOSTALLOC_PORTABLE) : cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, pinned ? "cuMemHostAlloc" : "cuMemAlloc");
  return {pinned ? host : pointer_to(address), [self = shared_from_this(), pinned](void* data) {
            const LaunchGate::Pass freeing;
            if (self->try_to_enter()) pinned ? cuMemFreeHost(data) : cuMemFree(address_of(data));
          }};
}

std::uint64_t CudaContext::free_bytes() {
  enter();
  std::size_t free = 0;
  std::size_t total = 0;
  check(cuMemGetInfo(&free, &total), "cuMemGetInfo");
  return free;
}

std::shared_ptr<Program> CudaContext::load(std::string_view image) {
  return std::make_shared<CudaProgram>(shared_from_this(), std::string(image));
}

void CudaContext::call_engine(const std::function<void()>& work) {
  ignore_captures_of_other_threads();
  const LaunchGate::Pass pass(true);
  work();
}

}  // namespace sluice::gpu::cuda
