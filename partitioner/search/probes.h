#pragma once

#include "partitioner/search/chain_labels.h"

// Two walks over the places of ChainLabels. Each returns a chain whose stages all meet the target, or nothing
// if it finds none before the deadline. The problem's blocks must be in order.
namespace sluice::planning {

// Walks the prefixes of one order that end at `cuts`, which ascend from 0 to its length.
std::optional<Split> probe_order(const Problem& problem, GrowingStage& stage, double target,
                                 Deadline deadline, const std::vector<Block>& order,
                                 const std::vector<std::size_t>& cuts);

// Walks every place of the graph, so it misses no chain.
std::optional<Split> probe_graph(const Problem& problem, GrowingStage& stage, double target,
                                 Deadline deadline);

bool has_few_enough_places(const Blocks& blocks);

}  // namespace sluice::planning
