#pragma once

#include "partitioner/search/problem.h"

// Two searches in which any block may join any replica group, so that a device can hold several stages.
namespace sluice::planning {

// Tries every placement that could be better, unless there are too many. Finishing proves the optimum.
void branch_and_bound(const Problem& problem, Progress& progress, Deadline deadline);

// Moves clusters of blocks between the groups of `start` and the devices that it leaves over.
void anneal(const Problem& problem, const Split& start, Progress& progress, Deadline deadline);

}  // namespace sluice::planning
