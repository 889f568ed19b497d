#pragma once

#include "partitioner/search/problem.h"

// Two searches in which any block may take any seat, so that a device can hold several separate stages.
namespace sluice::planning {

// Tries every placement that could be better, unless there are too many. If it finishes, it settles the
// matter.
void branch_and_bound(const Problem& problem, Progress& progress, Deadline deadline);

// Moves clusters of blocks between the seats of `start` and the devices that it leaves over.
void anneal(const Problem& problem, const Split& start, Progress& progress, Deadline deadline);

}  // namespace sluice::planning
