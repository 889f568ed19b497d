#pragma once

#include "core/stage_model.h"
#include "engines/onnx/model.h"

namespace sluice {

bool has_cuda_provider();

// Runs the model on the engine's CUDA provider. `inputs` and `outputs` name the tensors of a run, in order.
std::unique_ptr<Executor> make_cuda_executor(const OnnxModel& model, const Device& device,
                                             std::vector<std::string> inputs,
                                             std::vector<std::string> outputs);

}  // namespace sluice
