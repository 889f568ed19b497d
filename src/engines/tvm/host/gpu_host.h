#pragma once

#include <map>

#include "engines/tvm/host/abi.h"
#include "formats/tvm/blob.h"
#include "gpu/stream_set.h"
#include "tensor/tensor.h"

namespace sluice::tvm {

// A library's GPU kernels, as the functions that its host code calls. Every stage of the library shares the
// functions, so each acts on the GpuHost of its thread. Immutable.
class DeviceKernels {
 public:
  explicit DeviceKernels(std::vector<DeviceCode> code);
  DeviceKernels(const DeviceKernels&) = delete;
  DeviceKernels& operator=(const DeviceKernels&) = delete;

  const std::vector<DeviceCode>& code() const { return code_; }
  DLDeviceType device_type() const { return code_.empty() ? kDLCPU : code_.front().device_type; }
  const HostFunction* find(std::string_view name) const;  // or null

 private:
  std::vector<DeviceCode> code_;
  std::map<std::string_view, HostFunction> functions_;
};

// What one executor's host code reaches of its GPU. All of its work goes to one stream, in order, so memory
// can be reused at once. One thread at a time uses it.
class GpuHost {
 public:
  // `streams` must outlive the GpuHost.
  GpuHost(std::shared_ptr<const DeviceKernels> kernels, gpu::StreamSet& streams);

  // While a Scope lives, the kernels that its thread launches are part of `gpu_run`.
  class Scope {
   public:
    Scope(GpuHost& host, gpu::GpuRun& gpu_run);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  static GpuHost& current();                                      // throws outside a scope
  static const HostFunction* find_kernel(std::string_view name);  // null outside a scope

  DLDevice device() const { return {kernels_->device_type(), streams_.gpu->index()}; }
  gpu::Stream& stream() const { return *streams_.compute; }
  gpu::GpuRun& gpu_run() const { return *gpu_run_; }

  // Device memory outside the pool, to keep for as long as the executor lives.
  std::shared_ptr<void> allocate(std::size_t bytes) const { return streams_.gpu->allocate(bytes); }
  gpu::BufferPtr upload(const Tensor& weight) const;

  // At least one of `to` and `from` is on the GPU. The host's memory is done with when this returns.
  void copy(const DLTensor& to, const DLTensor& from, std::size_t bytes) const;

  void* allocate_workspace(std::size_t bytes);
  bool free_workspace(void* memory);  // false unless allocate_workspace handed it out

  void launch(std::size_t module, const DeviceCode::Kernel& kernel, const Call& call);
  void prepare_global_barrier();

 private:
  std::shared_ptr<const DeviceKernels> kernels_;
  gpu::StreamSet& streams_;
  gpu::GpuRun* gpu_run_ = nullptr;
  std::vector<std::shared_ptr<gpu::Program>> programs_;  // by module
  std::map<const DeviceCode::Kernel*, std::unique_ptr<gpu::Kernel>> loaded_;

  struct WorkspaceBlock {
    std::shared_ptr<void> memory;
    bool taken = false;
  };
  std::multimap<std::size_t, WorkspaceBlock> workspaces_;  // by size
};

}  // namespace sluice::tvm
