#pragma once

#include "partitioner/search/problem.h"

namespace sluice::planning {

// The best chain of stages, each with its own replica group, that takes less than `to_beat`. It is exact if
// the graph has few enough places and the time suffices; otherwise it searches over orders of the blocks.
Progress best_chain(const Problem& problem, double to_beat, const Deadline& deadline);

// Whether a chain is within the limits, however slow. It tries one order only.
bool some_chain_fits(const Problem& problem);

}  // namespace sluice::planning
