#pragma once

#include "formats/onnx/model.h"
#include "pipeline/compute.h"
#include "platform/device.h"
#include "scheduler/executor.h"

namespace sluice {

// Runs the model on the engine's CUDA provider. `inputs` names the tensors of a run, in order.
std::unique_ptr<Executor> make_cuda_executor(const OnnxModel& model, const Device& device,
                                             const Compute& compute, const std::vector<std::string>& inputs);

}  // namespace sluice
