#pragma once

#include "partitioner/search/problem.h"

namespace sluice::planning {

// Divides each seat's blocks into as few stages as it can, none of which waits for a later one.
Placement placement_of(const CostTable& table, const Problem& problem, const Split& split);

// Splits the longest stages until there are `count`. The parts stay on their seat. There must be so many
// blocks, in order, and no stage may have a part of one.
void subdivide(const Problem& problem, Placement& placement, std::size_t count);

}  // namespace sluice::planning
