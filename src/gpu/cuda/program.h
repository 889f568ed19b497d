#pragma once

#include "gpu/cuda/context.h"

namespace sluice::gpu::cuda {

struct CudaKernel final : Kernel {
  CUfunction function = nullptr;
  std::size_t allowed_shared_bytes = (std::size_t{48} << 10U) - 1;  // more must be asked for
};

class CudaProgram final : public Program {
 public:
  CudaProgram(std::shared_ptr<CudaContext> context, const std::string& image);
  ~CudaProgram() override;
  CudaProgram(const CudaProgram&) = delete;
  CudaProgram& operator=(const CudaProgram&) = delete;

  std::unique_ptr<Kernel> kernel(const std::string& name) override;
  void* variable(const std::string& name) override;

 private:
  std::shared_ptr<CudaContext> context_;
  CUmodule module_ = nullptr;
};

}  // namespace sluice::gpu::cuda
