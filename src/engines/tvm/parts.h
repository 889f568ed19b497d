#pragma once

#include "formats/tvm/stage.h"
#include "platform/device.h"

// The engine's methods that have a source file of their own.
namespace sluice::tvm {

// As GraphEngine::time_calls.
std::vector<double> time_calls_on_gpu(const TvmStage& stage, const std::vector<Tensor>& inputs,
                                      const Device& device);

// Runs the CPU kernels in a child process, so that a crash is only an answer. Throws if one does not fit its
// node, calls a function that Sluice lacks, or needs instructions that this CPU lacks.
void try_cpu_kernels(const TvmStage& stage);

// Whether integers far from zero in this integer input make a kernel crash or hang, in a child process.
bool crashes_on_far_indices(const TvmStage& stage, std::size_t input);

}  // namespace sluice::tvm
