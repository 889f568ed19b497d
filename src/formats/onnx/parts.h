#pragma once

#include "formats/onnx/split_graph.h"

namespace sluice {

struct GraphParts {
  std::vector<std::size_t> part_of;   // by node; those of copied nodes mean nothing
  std::vector<std::string> refusals;  // by part: that of one of its nodes, or empty
};

// Cuts around the nodes that have a refusal, and cuts the rest into about `wanted` parts with equal numbers
// of matrix products. `refusals` has an entry for each node, which is empty for most.
GraphParts assign_parts(const SplitGraph& graph, const std::vector<std::string>& refusals,
                        std::size_t wanted);

// For each place in `order`, how many tensors would cross a cut just before it. It lists the uncopied nodes,
// each after its producers.
std::vector<int> count_crossings(const SplitGraph& graph, const std::vector<int>& order);

}  // namespace sluice
