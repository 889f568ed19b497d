#pragma once

#include <cstdint>

#include "partitioner/search/cost_graph.h"

namespace sluice::planning {

using Block = std::uint32_t;

// A graph whose nodes are merged into blocks that a search need not split.
struct Blocks {
  // A tensor that several blocks touch. It crosses the edge of any set that has some of them and not all.
  struct Net {
    double bytes = 0;
    std::vector<Block> blocks;  // its producer first
  };

  // `block_of_node` numbers the blocks from 0, without gaps.
  Blocks(const CostGraph& graph, std::vector<Block> block_of_node);

  std::size_t size() const { return nets_of.size(); }

  std::vector<Block> block_of;  // by node
  std::vector<Net> nets;
  std::vector<std::vector<std::uint32_t>> nets_of;
  std::vector<std::vector<Block>> predecessors;
  std::vector<std::vector<Block>> successors;
};

// Makes a block of each node.
Blocks single_nodes(const CostGraph& graph);

// Merges each group of nodes, and if `fusions` is set, the nodes at each fused tensor.
Blocks grouped_nodes(const CostGraph& graph, bool fusions);

// Merges the blocks of each cycle, and numbers the rest so that each follows its predecessors.
Blocks without_cycles(const CostGraph& graph, const Blocks& blocks);

// Merges each block that costs nothing and has one neighbour into that neighbour, as long as there is one.
// No placement is better for keeping them apart.
Blocks without_free_leaves(const CostGraph& graph, const Blocks& blocks,
                           const std::vector<bool>& node_is_free);

// Sorts the blocks topologically, breaking ties by least rank. There must be no cycle.
std::vector<Block> sort_blocks(const Blocks& blocks, const std::vector<double>& rank);

}  // namespace sluice::planning
