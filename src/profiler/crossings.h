#pragma once

#include "engines/engine.h"
#include "pipeline/pipeline.h"

// Looking inside a pipeline, whose stages must have devices.
namespace sluice {

// Every tensor that some stage reads, in its plain layout, for one request.
std::map<Port, Tensor> capture_crossings(const Pipeline& pipeline, const std::vector<Tensor>& inputs);

struct OperatorTime {
  std::string stage;
  KernelTime kernel;
  double share = 0;  // of its stage's time
};

// The kernels that the stages run, the slowest first. Each stage is timed alone, on its first device.
std::vector<OperatorTime> time_operators(const Pipeline& pipeline, const std::vector<Tensor>& inputs);

}  // namespace sluice
