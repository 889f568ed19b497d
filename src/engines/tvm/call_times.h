#pragma once

#include "engines/tvm/stage.h"

namespace sluice::tvm {

// The typical seconds of each of the graph's nodes. The inputs are in the signature's order.
std::vector<double> time_calls(const TvmStage& stage, const std::vector<Tensor>& inputs,
                               const Device& device);

}  // namespace sluice::tvm
