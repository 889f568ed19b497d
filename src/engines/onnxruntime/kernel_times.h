#pragma once

#include "formats/onnx/graph.h"
#include "formats/onnx/model.h"
#include "pipeline/pipeline.h"
#include "platform/device.h"
#include "tensor/tensor.h"

namespace sluice {

struct KernelRecord {
  double seconds = 0;  // near its fastest run: whatever else the machine does only ever adds time
  std::uint64_t output_bytes = 0;
};

struct ProfileOptions {
  Clock::duration budget = std::chrono::seconds(1);
  std::vector<Tensor>* outputs = nullptr;  // gets those of a run
};

// Runs the model under the engine's profiler, just as it is written. Gives a record for each of its nodes.
std::vector<KernelRecord> profile_kernels(OnnxModel model, const std::vector<Tensor>& inputs,
                                          const Device& device, const ProfileOptions& options = {});

struct NodeTimes {
  std::vector<double> seconds;  // by node; a fused group's time is its last node's
  std::vector<std::uint64_t> output_bytes;
};

// Runs a model, and traces each kernel's time back to the model's nodes.
class NodeTimer {
 public:
  // Without `optimize`, for a model that the engine cannot save, the kernels are the nodes as written.
  NodeTimer(const OnnxModel& model, bool optimize);

  // For a model that is too large to load whole: see pieces.h. `model` must outlive the timer.
  NodeTimer(const GraphIndex& model, Pipeline pieces);

  // The tensors that the engine never stores.
  const NameSet& fused_tensors() const { return fused_tensors_; }

  NodeTimes run(const std::vector<NamedTensor>& sample, const Device& device,
                const ProfileOptions& options = {}) const;

 private:
  NodeTimes run_pieces(const std::vector<NamedTensor>& sample, const Device& device) const;

  OnnxModel kernels_;
  std::size_t node_count_;
  std::vector<int> origins_;  // by kernel
  NameSet fused_tensors_;
  const GraphIndex* whole_ = nullptr;
  Pipeline pieces_;
  std::vector<NodeTimer> timers_;  // by piece
};

}  // namespace sluice
