#pragma once

#include <functional>
#include <span>

#include "pipeline/pipeline.h"

namespace sluice {

// Takes a request through the stages on this thread, and gives the outputs. `run` gets a stage's index, and
// its inputs in the order of its signature.
using RunStage = std::function<std::vector<Tensor>(std::size_t stage, const std::vector<Tensor>& inputs)>;
std::vector<Tensor> pass_through(const Pipeline& pipeline, std::span<const Tensor> inputs,
                                 const RunStage& run);

}  // namespace sluice
