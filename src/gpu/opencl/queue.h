#pragma once

#include "gpu/driver.h"
#include "gpu/opencl/handles.h"

namespace sluice::gpu::opencl {

struct ClKernel final : Kernel {
  explicit ClKernel(KernelHandle made) : handle(std::move(made)) {}

  KernelHandle handle;
};

// An in-order command queue. A device address is a cl_mem.
class Queue final : public Stream {
 public:
  Queue(cl_context context, cl_device_id device);

  void* native() const override { return handle_.get(); }
  EventPtr record() override;
  void wait(const Event& event) override;
  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void zero(void* device, std::size_t bytes) override;
  void launch(Kernel& kernel, const Launch& launch) override;

 private:
  template <typename Enqueue, typename... Arguments>
  void enqueue(const char* call, const Enqueue& function, Arguments... arguments);

  QueueHandle handle_;
  std::vector<EventHandle> unrecorded_;  // of the commands since the last record
};

}  // namespace sluice::gpu::opencl
