#pragma once

#include "partitioner/search/problem.h"

namespace sluice::planning {

// Divides each group's blocks into as few stages as it can, none of which waits for a later one.
Placement placement_of(const CostTable& table, const Problem& problem, const Split& split);

// Splits the longest stages, within their replica groups, until there are `count`. There must be at least
// `count` blocks, in order, and none may span two stages.
void subdivide(const Problem& problem, Placement& placement, std::size_t count);

}  // namespace sluice::planning
