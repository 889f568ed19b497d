#pragma once

#include "partitioner/search/problem.h"

namespace sluice::planning {

// Throws an error that says what a search lacked to find a placement: a device, memory or latency. The blocks
// must be in order.
[[noreturn]] void explain_shortfall(const CostTable& table, const Blocks& blocks,
                                    const std::vector<std::size_t>& batches, const SearchLimits& limits);

}  // namespace sluice::planning
