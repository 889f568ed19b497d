#include "partitioner/search/blocks.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/strong_components.hpp>
#include <map>
#include <numeric>
#include <queue>

namespace sluice::planning {
namespace {

// Union-find. Boost's disjoint_sets does not compile after its own graph headers.
class Sets {
 public:
  explicit Sets(std::size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  std::size_t find_set(std::size_t item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }

  void union_set(std::size_t first, std::size_t second) { parents_[find_set(first)] = find_set(second); }

 private:
  std::vector<std::size_t> parents_;
};

void keep_distinct(std::vector<Block>& blocks) {
  std::ranges::sort(blocks);
  blocks.erase(std::ranges::unique(blocks).begin(), blocks.end());
}

// Nodes with equal keys share a block. The blocks are in the order of their first nodes.
template <typename Key>
Blocks blocks_by(const CostGraph& graph, const Key& key_of) {
  std::map<std::size_t, Block> numbers;
  std::vector<Block> block_of;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    block_of.push_back(numbers.emplace(key_of(node), numbers.size()).first->second);
  }
  return {graph, std::move(block_of)};
}

}  // namespace

Blocks::Blocks(const CostGraph& graph, std::vector<Block> block_of_node)
    : block_of(std::move(block_of_node)),
      nets_of(std::ranges::max(block_of) + 1),
      predecessors(size()),
      successors(size()) {
  for (const CostGraph::Value& value : graph.values) {
    const Block producer = block_of[value.producer];
    Net net{value.bytes};
    for (const std::size_t node : value.consumers) {
      if (block_of[node] != producer) net.blocks.push_back(block_of[node]);
    }
    if (net.blocks.empty()) continue;
    keep_distinct(net.blocks);
    for (const Block consumer : net.blocks) {
      predecessors[consumer].push_back(producer);
      successors[producer].push_back(consumer);
    }
    net.blocks.insert(net.blocks.begin(), producer);
    for (const Block block : net.blocks) nets_of[block].push_back(static_cast<std::uint32_t>(nets.size()));
    nets.push_back(std::move(net));
  }
  std::ranges::for_each(predecessors, keep_distinct);
  std::ranges::for_each(successors, keep_distinct);
}

Blocks single_nodes(const CostGraph& graph) {
  return blocks_by(graph, std::identity());
}

Blocks grouped_nodes(const CostGraph& graph, bool fusions) {
  Sets sets(graph.nodes.size());
  std::map<std::int64_t, std::size_t> first_of_group;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    if (const auto group = graph.nodes[node].group) {
      sets.union_set(node, first_of_group.emplace(*group, node).first->second);
    }
  }
  for (const CostGraph::Value& value : graph.values) {
    if (!fusions || !value.fused) continue;
    for (const std::size_t consumer : value.consumers) sets.union_set(value.producer, consumer);
  }
  return blocks_by(graph, [&](std::size_t node) { return sets.find_set(node); });
}

Blocks without_cycles(const CostGraph& graph, const Blocks& blocks) {
  boost::adjacency_list<> edges(blocks.size());
  for (Block block = 0; block < blocks.size(); ++block) {
    for (const Block next : blocks.successors[block]) boost::add_edge(block, next, edges);
  }
  std::vector<std::size_t> component(blocks.size());
  boost::strong_components(edges, component.data());
  const Blocks merged = blocks_by(graph, [&](std::size_t node) { return component[blocks.block_of[node]]; });

  std::vector<double> last_node(merged.size());
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    last_node[merged.block_of[node]] = static_cast<double>(node);
  }
  std::vector<Block> position(merged.size());
  for (Block next = 0; const Block block : sort_blocks(merged, last_node)) position[block] = next++;
  std::vector<Block> block_of = merged.block_of;
  for (Block& block : block_of) block = position[block];
  return {graph, std::move(block_of)};
}

Blocks without_free_leaves(const CostGraph& graph, const Blocks& blocks,
                           const std::vector<bool>& node_is_free) {
  std::vector<bool> is_free(blocks.size(), true);
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    if (!node_is_free[node]) is_free[blocks.block_of[node]] = false;
  }
  std::vector<std::vector<Block>> neighbours = blocks.predecessors;
  std::vector<std::size_t> degree(blocks.size());
  for (Block block = 0; block < blocks.size(); ++block) {
    std::ranges::copy(blocks.successors[block], std::back_inserter(neighbours[block]));
    keep_distinct(neighbours[block]);
    degree[block] = neighbours[block].size();
  }
  Sets sets(blocks.size());
  for (Block start = 0; start < blocks.size(); ++start) {
    for (Block leaf = start; is_free[leaf] && degree[leaf] == 1;) {
      const Block stem =
          *std::ranges::find_if(neighbours[leaf], [&](Block other) { return degree[other] > 0; });
      sets.union_set(leaf, stem);
      degree[leaf] = 0;
      --degree[stem];
      leaf = stem;
    }
  }
  return blocks_by(graph, [&](std::size_t node) { return sets.find_set(blocks.block_of[node]); });
}

std::vector<Block> sort_blocks(const Blocks& blocks, const std::vector<double>& rank) {
  using Ranked = std::pair<double, Block>;
  std::priority_queue<Ranked, std::vector<Ranked>, std::greater<>> ready;
  std::vector<std::size_t> waits_for(blocks.size());
  for (Block block = 0; block < blocks.size(); ++block) {
    waits_for[block] = blocks.predecessors[block].size();
    if (waits_for[block] == 0) ready.emplace(rank[block], block);
  }
  std::vector<Block> order;
  while (!ready.empty()) {
    order.push_back(ready.top().second);
    ready.pop();
    for (const Block next : blocks.successors[order.back()]) {
      if (--waits_for[next] == 0) ready.emplace(rank[next], next);
    }
  }
  return order;
}

}  // namespace sluice::planning

void sluice::keep_together(CostGraph& graph, const std::vector<std::vector<std::size_t>>& sets) {
  using namespace planning;
  if (sets.empty() || graph.nodes.empty()) return;
  Sets joined(graph.nodes.size());
  for (const std::vector<std::size_t>& nodes : sets) {
    for (const std::size_t node : nodes) joined.union_set(node, nodes.front());
  }
  const Blocks blocks =
      without_cycles(graph, blocks_by(graph, [&](std::size_t node) { return joined.find_set(node); }));
  for (std::size_t node = 0; node < graph.nodes.size(); ++node)
    graph.nodes[node].group = blocks.block_of[node];
}
