#pragma once

#include "core/device.h"
#include "core/tensor.h"
#include "engines/onnx/graph.h"
#include "engines/onnx/model.h"

namespace sluice {

struct NodeTimes {
  std::vector<double> seconds;  // by node; a fused group's time is its last node's
  std::vector<std::uint64_t> output_bytes;
};

// Runs a model, and traces each kernel's time back to the model's nodes.
class NodeTimer {
 public:
  // Without `optimize`, for a model that the engine cannot save, the kernels are the nodes as written.
  NodeTimer(const OnnxModel& model, bool optimize);

  // Those that the engine never stores.
  const NameSet& fused_tensors() const { return fused_tensors_; }

  NodeTimes run(const std::vector<NamedTensor>& sample, const Device& device) const;

 private:
  OnnxModel kernels_;
  std::size_t node_count_;
  std::vector<int> origins_;  // by kernel
  NameSet fused_tensors_;
};

}  // namespace sluice
