#pragma once

#include "partitioner/plan.h"
#include "source/source.h"

// Choosing how a placed pipeline's stages are computed, by measuring.
namespace sluice {

// Tries other engines, lower precisions if the options have a tolerance, and other ways to drive CUDA
// devices. Each is checked, raced against the plan so far, and kept only if it wins.
Plan tune(Plan plan, const Source& source, const PartitionOptions& options);

// What the fastest arithmetic that this machine has would do to a pipeline, on one request.
struct LoweringEstimate {
  std::string how;  // "openvino, bf16"
  double gain = 1;  // in speed
  double error = 0;
};

// Nothing if none is faster.
std::optional<LoweringEstimate> estimate_lowering(const Pipeline& pipeline,
                                                  const std::vector<Tensor>& inputs);

// Whether it is worth asking, for a pipeline that takes so long for a request.
bool may_gain_from_lowering(const Pipeline& pipeline, double seconds);

}  // namespace sluice
