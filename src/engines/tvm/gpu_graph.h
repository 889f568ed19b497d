#pragma once

#include "engines/tvm/executor.h"
#include "gpu/stage/executor.h"
#include "platform/device.h"

namespace sluice::tvm {

// A graph on one GPU. Any CPU kernels that it has run on the calling thread, in their turn.
class GpuGraph final : public GpuWork {
 public:
  // Loads the kernels and the weights. `inputs` says which of the stage's inputs each tensor of a run is.
  GpuGraph(const TvmStage& stage, const std::vector<std::size_t>& inputs, const Device& device);

  const std::shared_ptr<gpu::StreamSet>& streams() const { return streams_; }

  // A whole run on tensors of the host's, as in GraphExecutor. Returns when the GPU is done.
  void observe(std::span<const Tensor> inputs, const CallObserver& observer);

  bool reads_on_host(std::size_t input) const override { return executor_.reads_on_host(input); }
  void enqueue(gpu::GpuRun& gpu_run, std::span<const Tensor> inputs, std::span<Tensor> outputs) override;
  std::uint64_t working_bytes() const override { return executor_.working_bytes(); }

 private:
  std::shared_ptr<gpu::StreamSet> streams_;
  GpuHost host_;
  GraphExecutor executor_;
};

// Runs the graph once, and throws if a kernel fails.
std::unique_ptr<Executor> make_gpu_executor(const TvmStage& stage, const std::vector<std::size_t>& inputs,
                                            const Device& device);

}  // namespace sluice::tvm
