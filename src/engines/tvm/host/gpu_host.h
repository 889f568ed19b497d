#pragma once

#include <map>

#include "core/tensor.h"
#include "devices/transport/conveyor.h"
#include "engines/tvm/format/blob.h"
#include "engines/tvm/host/abi.h"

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
  // The conveyor must outlive it.
  GpuHost(std::shared_ptr<const DeviceKernels> kernels, gpu::Conveyor& conveyor);

  // While one lives, its thread's kernels are part of this trip.
  class Scope {
   public:
    Scope(GpuHost& host, gpu::Trip& trip);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  static GpuHost& current();                                      // throws outside a scope
  static const HostFunction* find_kernel(std::string_view name);  // null outside a scope

  DLDevice device() const { return {kernels_->device_type(), conveyor_.gpu->index()}; }
  gpu::Stream& stream() const { return *conveyor_.compute; }
  gpu::Trip& trip() const { return *trip_; }

  // For as long as the executor lives.
  std::shared_ptr<void> allocate(std::size_t bytes) const { return conveyor_.gpu->allocate(bytes); }
  gpu::BufferPtr upload(const Tensor& weight) const;

  // One of the two is on the GPU, or both. The host's memory is done with when this returns.
  void copy(const DLTensor& to, const DLTensor& from, std::size_t bytes) const;

  void* allocate_workspace(std::size_t bytes);
  bool free_workspace(void* memory);  // false if it is not one of ours

  void launch(std::size_t module, const DeviceCode::Kernel& kernel, const Call& call);
  void prepare_global_barrier();

 private:
  std::shared_ptr<const DeviceKernels> kernels_;
  gpu::Conveyor& conveyor_;
  gpu::Trip* trip_ = nullptr;
  std::vector<std::shared_ptr<gpu::Program>> programs_;  // by module
  std::map<const DeviceCode::Kernel*, std::unique_ptr<gpu::Kernel>> loaded_;

  struct WorkspaceBlock {
    std::shared_ptr<void> memory;
    bool taken = false;
  };
  std::multimap<std::size_t, WorkspaceBlock> workspaces_;  // by size
};

}  // namespace sluice::tvm
