#pragma once

#include "engines/onnx/executor.h"

namespace sluice {

// Whether it has few nodes, weights and elements, only plain operators, and one numeric shape for every
// tensor.
bool is_small_and_fixed(const OnnxModel& model);

// For such a model, wrapping a tensor for the engine costs more than copying it. So this executor keeps the
// engine's values from run to run, and copies in and out. `inputs` are positions in the signature.
std::unique_ptr<Executor> make_small_executor(std::shared_ptr<OnnxSession> session,
                                              const Signature& signature,
                                              const std::vector<std::size_t>& inputs);

}  // namespace sluice
