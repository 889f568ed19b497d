#pragma once

#include "gpu/cuda/context.h"

namespace sluice::gpu::cuda {

class CudaStream final : public Stream {
 public:
  explicit CudaStream(std::shared_ptr<CudaContext> context);
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  const std::shared_ptr<CudaContext>& context() const { return context_; }
  CUstream handle() const { return handle_; }

  void* native() const override { return handle_; }
  EventPtr record() override;
  void wait(const Event& event) override;
  void upload(void* device, const void* host, std::size_t bytes) override;
  void download(void* host, const void* device, std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  void zero(void* device, std::size_t bytes) override;
  void launch(Kernel& kernel, const Launch& launch) override;

 private:
  std::shared_ptr<CudaContext> context_;
  CUstream handle_ = nullptr;
};

class CudaEvent : public Event {
 public:
  explicit CudaEvent(const CudaStream& stream);  // records the event on `stream`
  ~CudaEvent() override;
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  CUevent handle() const { return handle_; }

  bool done() const override;
  void wait() const override;
  double seconds_since(const Event& earlier) const override;

 private:
  std::shared_ptr<CudaContext> context_;
  CUevent handle_;
};

}  // namespace sluice::gpu::cuda
