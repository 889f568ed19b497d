#pragma once

#include "pipeline/pipeline.h"
#include "scheduler/flow.h"

namespace sluice {

// The pipeline's states, as its scheduler is to hold them.
std::vector<Flow::State> states_of(const Pipeline& pipeline);

}  // namespace sluice
