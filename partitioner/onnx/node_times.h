#pragma once

#include "core/tensor.h"
#include "engines/onnx/graph.h"
#include "engines/onnx/model.h"

namespace sluice {

struct NodeTimes {
  std::vector<double> seconds;  // by node; a fused group's time is its last node's
  std::vector<std::uint64_t> output_bytes;
  NameSet fused_tensors;  // those that the engine never stores
};

// Runs the model on one thread, and traces each kernel's time back to the model's nodes. Without `optimize`,
// for a model that the engine cannot save, the kernels are the nodes as written.
NodeTimes time_nodes(const OnnxModel& model, const std::vector<NamedTensor>& sample, bool optimize);

}  // namespace sluice
