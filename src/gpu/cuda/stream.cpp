#include "gpu/cuda/stream.h"

#include <climits>
#include <tuple>

#include "gpu/cuda/program.h"
#include "gpu/cuda/status.h"

namespace sluice::gpu::cuda {
namespace {

unsigned launch_size(std::size_t size) {
  if (size > INT_MAX) throw std::runtime_error("a launch size of " + std::to_string(size) + " is too large");
  return static_cast<unsigned>(size);
}

}  // namespace

// The stream is non-blocking, or it would take turns with the default stream.
CudaStream::CudaStream(std::shared_ptr<CudaContext> context) : context_(std::move(context)) {
  context_->enter();
  check(cuStreamCreate(&handle_, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
}

CudaStream::~CudaStream() {
  if (context_->try_to_enter()) cuStreamDestroy(handle_);
}

EventPtr CudaStream::record() {
  return std::make_shared<CudaEvent>(*this);
}

void CudaStream::wait(const Event& event) {
  context_->enter();
  check(cuStreamWaitEvent(handle_, static_cast<const CudaEvent&>(event).handle(), 0), "cuStreamWaitEvent");
}

void CudaStream::upload(void* device, const void* host, std::size_t bytes) {
  context_->enter();
  check(cuMemcpyHtoDAsync(address_of(device), host, bytes, handle_), "cuMemcpyHtoDAsync");
}

void CudaStream::download(void* host, const void* device, std::size_t bytes) {
  context_->enter();
  check(cuMemcpyDtoHAsync(host, address_of(device), bytes, handle_), "cuMemcpyDtoHAsync");
}

void CudaStream::copy(void* to, const void* from, std::size_t bytes) {
  context_->enter();
  check(cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, handle_), "cuMemcpyDtoDAsync");
}

void CudaStream::zero(void* device, std::size_t bytes) {
  context_->enter();
  check(cuMemsetD8Async(address_of(device), 0, bytes, handle_), "cuMemsetD8Async");
}

void CudaStream::launch(Kernel& kernel, const Launch& launch) {
  context_->enter();
  auto& own = static_cast<CudaKernel&>(kernel);
  const unsigned shared_bytes = launch_size(launch.shared_bytes);
  if (shared_bytes > own.allowed_shared_bytes) {
    check(cuFuncSetAttribute(own.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             static_cast<int>(shared_bytes)),
          "cuFuncSetAttribute");
    own.allowed_shared_bytes = shared_bytes;
  }
  const auto& [grid, block] = std::tie(launch.grid, launch.block);
  check(cuLaunchKernel(own.function, launch_size(grid[0]), launch_size(grid[1]), launch_size(grid[2]),
                       launch_size(block[0]), launch_size(block[1]), launch_size(block[2]), shared_bytes,
                       handle_, launch.arguments.data(), nullptr),
        "cuLaunchKernel");
}

CudaEvent::CudaEvent(const CudaStream& stream) : context_(stream.context()), handle_(context_->take_event()) {
  const CUresult result = cuEventRecord(handle_, stream.handle());
  if (result != CUDA_SUCCESS) context_->return_event(handle_);
  check_ordering(result, "cuEventRecord");
}

CudaEvent::~CudaEvent() {
  context_->return_event(handle_);
}

bool CudaEvent::done() const {
  context_->enter();
  const CUresult result = cuEventQuery(handle_);
  if (result == CUDA_ERROR_NOT_READY) return false;
  check_ordering(result, "cuEventQuery");
  return true;
}

void CudaEvent::wait() const {
  context_->enter();
  check_ordering(cuEventSynchronize(handle_), "cuEventSynchronize");
}

double CudaEvent::seconds_since(const Event& earlier) const {
  context_->enter();
  float milliseconds = 0;
  check(cuEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).handle_, handle_),
        "cuEventElapsedTime");
  return milliseconds / 1e3;
}

}  // namespace sluice::gpu::cuda
