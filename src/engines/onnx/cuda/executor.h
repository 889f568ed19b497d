#pragma once

#include "core/stage_model.h"
#include "engines/onnx/model.h"

namespace sluice {

// Runs the model on the engine's CUDA provider. `inputs` names the tensors of a run, in order.
std::unique_ptr<Executor> make_cuda_executor(const OnnxModel& model, const Device& device,
                                             Precision precision, const std::vector<std::string>& inputs);

}  // namespace sluice
