#pragma once

#include <cuda.h>

#include "base/mutex.h"
#include "gpu/driver.h"

namespace sluice::gpu::cuda {

// A device's primary context, which ONNX Runtime and NCCL use too.
class CudaContext final : public Context, public std::enable_shared_from_this<CudaContext> {
 public:
  explicit CudaContext(int index);
  ~CudaContext() override;
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;

  int index() const { return index_; }
  CUdevice device() const { return device_; }
  CUcontext handle() const { return handle_; }

  // Makes the context current on this thread. Other libraries change that, so every driver call enters first.
  void enter() const;
  bool try_to_enter() const noexcept;

  // Events are reused, as a run needs several.
  CUevent take_event();
  void return_event(CUevent event);

  std::unique_ptr<Stream> make_stream() override;
  std::shared_ptr<void> allocate(Memory memory, std::size_t bytes) override;
  std::uint64_t free_bytes() override;
  std::shared_ptr<Program> load(std::string_view image) override;
  void call_engine(const std::function<void()>& work) override;

 private:
  int index_;
  CUdevice device_ = 0;
  CUcontext handle_ = nullptr;

  Mutex mutex_;
  std::vector<CUevent> idle_events_ SLUICE_GUARDED_BY(mutex_);
};

inline CUdeviceptr address_of(const void* device_memory) {
  return reinterpret_cast<CUdeviceptr>(device_memory);
}

inline void* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): it is never followed
}

}  // namespace sluice::gpu::cuda
