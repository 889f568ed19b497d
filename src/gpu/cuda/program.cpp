#include "gpu/cuda/program.h"

#include "gpu/cuda/launch_gate.h"
#include "gpu/cuda/status.h"

namespace sluice::gpu::cuda {

CudaProgram::CudaProgram(std::shared_ptr<CudaContext> context, const std::string& image)
    : context_(std::move(context)) {
  context_->enter();
  const LaunchGate::Pass loading;
  const CUresult result = cuModuleLoadData(&module_, image.c_str());
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
    throw std::runtime_error("its kernels are for another generation of GPU; compile with this one's -arch");
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    throw std::runtime_error(
        "its kernels are from a newer CUDA toolkit than the driver supports; update the driver, or compile "
        "with an older toolkit");
  }
  check(result, "cuModuleLoadData");
}

CudaProgram::~CudaProgram() {
  const LaunchGate::Pass unloading;
  if (context_->try_to_enter()) cuModuleUnload(module_);
}

std::unique_ptr<Kernel> CudaProgram::kernel(const std::string& name) {
  context_->enter();
  auto found = std::make_unique<CudaKernel>();
  const LaunchGate::Pass loading;  // CUDA loads each kernel when it is first asked for
  check(cuModuleGetFunction(&found->function, module_, name.c_str()), "cuModuleGetFunction");
  return found;
}

void* CudaProgram::variable(const std::string& name) {
  context_->enter();
  CUdeviceptr address = 0;
  check(cuModuleGetGlobal(&address, nullptr, module_, name.c_str()), "cuModuleGetGlobal");
  return pointer_to(address);
}

}  // namespace sluice::gpu::cuda
