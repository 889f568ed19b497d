#pragma once

#include "engines/tvm/executor.h"

namespace sluice::tvm {

// Runs every kernel once. That is the only way to learn that a kernel does not fit its node, calls
// a function that Sluice lacks, or needs instructions that this CPU lacks. Throws if so.
void run_trial(const TvmStage& stage, const std::function<void(const GraphExecutor::Observer&)>& observe);

// On the CPU. One that needs a GPU has its trial when it is given one.
void run_trial(const TvmStage& stage);

}  // namespace sluice::tvm
