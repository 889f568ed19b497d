#include "partitioner/search/search.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "partitioner/search/bounds.h"
#include "partitioner/search/chains.h"
#include "partitioner/search/scatter.h"
#include "partitioner/search/shortfall.h"
#include "partitioner/search/stages.h"

namespace sluice {
namespace planning {
namespace {

// One replica group, in which each pool has as many replicas of the whole graph as give it the highest rate.
std::optional<Placement> whole_graph(const Problem& problem) {
  struct Offer {
    double time_per_sample = kUnlimited;
    Placement::ReplicaGroup replicas;
  };
  std::vector<Offer> offers(problem.limits.replicas ? problem.pool_count : 1);
  for (std::size_t index = 0; index < problem.modes.size(); ++index) {
    const Mode& mode = problem.modes[index];
    double time = 0;
    double weight_bytes = 0;
    for (Block block = 0; block < problem.blocks.size(); ++block) {
      time += problem.time(block, index);
      weight_bytes += problem.weight_bytes[block];
    }
    if (weight_bytes > mode.memory || problem.batch * time > problem.limits.max_latency) continue;
    const std::size_t count = problem.limits.replicas ? problem.devices[mode.pool()] / mode.width : 1;
    Offer& offer = offers[problem.limits.replicas ? mode.pool() : 0];
    if (const double each = time / static_cast<double>(count); each < offer.time_per_sample) {
      offer = {each, Placement::ReplicaGroup(count, mode.replica)};
    }
  }
  Placement::ReplicaGroup group;
  for (const Offer& offer : offers) std::ranges::copy(offer.replicas, std::back_inserter(group));
  if (group.empty()) return std::nullopt;
  return Placement{{group}, Assignment(problem.blocks.block_of.size()), {0}};
}

std::vector<bool> free_nodes(const CostTable& table) {
  double weight_bytes = 0;
  for (const CostGraph::Node& node : table.graph.nodes) weight_bytes += node.weight_bytes;
  std::vector<bool> is_free(table.graph.nodes.size(), true);
  for (const CostTable::Pool& pool : table.pools) {
    for (std::size_t node = 0; node < is_free.size(); ++node) {
      const auto takes_time = [&](const CostTable::Timing& timing) { return timing.times[node] > 0; };
      const bool takes_room = weight_bytes > pool.memory && table.graph.nodes[node].weight_bytes > 0;
      if (takes_room || std::ranges::any_of(pool.timings, takes_time)) is_free[node] = false;
    }
  }
  return is_free;
}

// A fusion is cut only if the stages that were asked for cannot be had otherwise.
Blocks indivisible_blocks(const CostTable& table, const SearchLimits& limits) {
  const CostGraph& graph = table.graph;
  Blocks blocks = grouped_nodes(graph, true);
  if (!limits.stages) return without_free_leaves(graph, blocks, free_nodes(table));
  if (without_cycles(graph, blocks).size() < *limits.stages) blocks = grouped_nodes(graph, false);
  if (const std::size_t count = without_cycles(graph, blocks).size(); count < *limits.stages) {
    fail("the model cannot be cut into {} stages: it has {} to share among them", *limits.stages,
         count_of(count, "node"));
  }
  return blocks;
}

class Search {
 public:
  Search(const CostTable& table, const SearchLimits& limits)
      : table_(table),
        limits_(limits),
        blocks_(indivisible_blocks(table, limits)),
        chain_blocks_(without_cycles(table.graph, blocks_)) {}

  SearchResult run() && {
    const Deadline deadline(Clock::now() + limits_.budget);
    const std::vector<std::size_t> batches = batch_sizes();
    for (std::size_t i = 0; i < batches.size(); ++i) {
      search_batch(batches[i], deadline.after_share(1 / static_cast<double>(batches.size() - i)));
    }
    if (!best_) explain_shortfall(table_, chain_blocks_, batches, chain_problem(batches.front()).limits);
    if (limits_.stages) subdivide(chain_problem(best_->batch(table_)), *best_, *limits_.stages);
    return {std::move(*best_), lower_bound_ * (1 + (4 * kTolerance)) < time_ ? lower_bound_ : time_};
  }

 private:
  std::vector<std::size_t> batch_sizes() const {
    std::set<std::size_t> sizes;
    for (const CostTable::Pool& pool : table_.pools) {
      for (const CostTable::Timing& timing : pool.timings) {
        if (limits_.allows(pool, timing)) sizes.insert(timing.batch);
      }
    }
    if (sizes.empty()) fail("there is no device to plan for; add one");
    return {sizes.begin(), sizes.end()};
  }

  Problem chain_problem(std::size_t batch) const {
    Problem problem(table_, chain_blocks_, batch, limits_);
    if (limits_.stages) problem.limits.stages = std::min(*limits_.stages, problem.most_replicas());
    return problem;
  }

  void search_batch(std::size_t batch, const Deadline& deadline) {
    const Problem chain = chain_problem(batch);
    if (chain.limits.stages.value_or(1) == 1) {
      if (auto whole = whole_graph(chain)) consider(std::move(*whole));
    }
    if (limits_.contiguous || limits_.stages) {
      search_chains(chain, time_, deadline);
    } else {
      search_everywhere(chain, deadline);
    }
    // No search replicates a stage across pools, so their bounds do not cover such placements.
    const bool several_pools =
        !chain.modes.empty() && chain.modes.front().pool() != chain.modes.back().pool();
    if (limits_.replicas && several_pools && chain.limits.stages.value_or(0) < chain.most_replicas()) {
      lower_bound_ = std::min(lower_bound_, lower_bound_of(Problem(table_, blocks_, batch, limits_)));
    }
  }

  std::optional<Split> search_chains(const Problem& chain, double to_beat, const Deadline& deadline) {
    Progress progress = best_chain(chain, to_beat, deadline);
    if (progress.best) consider(placement_of(table_, chain, *progress.best));
    lower_bound_ = std::min(lower_bound_, progress.lower_bound);
    return std::move(progress.best);
  }

  // The best chain without replicas is a good start however slow it is, as it has a group for each device.
  void search_everywhere(Problem chain, const Deadline& deadline) {
    const Problem problem(table_, blocks_, static_cast<std::size_t>(chain.batch), limits_);
    Progress progress{.to_beat = time_, .lower_bound = lower_bound_of(problem)};
    std::vector<Split> starts;
    const auto start_from_chain = [&](double to_beat) {
      if (progress.settled()) return;
      if (auto start = search_chains(chain, to_beat, deadline.after_share(0.6))) {
        start->group_of = groups_of_blocks(*start);
        starts.push_back(std::move(*start));
      }
      progress.to_beat = time_;
    };
    if (limits_.replicas) start_from_chain(time_);
    chain.limits.replicas = false;
    start_from_chain(kUnlimited);
    branch_and_bound(problem, progress, deadline.after_share(0.2));
    if (progress.best) starts.insert(starts.begin(), *progress.best);
    for (std::size_t i = 0; i < starts.size(); ++i) {
      anneal(problem, starts[i], progress, deadline.after_share(1 / static_cast<double>(starts.size() - i)));
    }
    if (progress.best) consider(placement_of(table_, problem, *progress.best));
    lower_bound_ = std::min(lower_bound_, progress.lower_bound);
  }

  std::vector<std::uint32_t> groups_of_blocks(const Split& chain) const {
    std::vector<std::uint32_t> group_of(blocks_.size());
    for (std::size_t node = 0; node < blocks_.block_of.size(); ++node) {
      group_of[blocks_.block_of[node]] = chain.group_of[chain_blocks_.block_of[node]];
    }
    return group_of;
  }

  void consider(Placement placement) {
    const double time = estimate(table_, placement).time_per_sample;
    if (best_ && time >= time_ * (1 - kTolerance)) return;
    best_ = std::move(placement);
    time_ = time;
  }

  const CostTable& table_;
  const SearchLimits& limits_;
  const Blocks blocks_;
  const Blocks chain_blocks_;
  std::optional<Placement> best_;
  double time_ = kUnlimited;
  double lower_bound_ = kUnlimited;  // the least over the spaces searched so far
};

}  // namespace
}  // namespace planning

SearchResult search(const CostTable& table, const SearchLimits& limits) {
  if (table.graph.nodes.empty()) {
    fail("the model cannot be cut into {}: it has no node that depends on its inputs",
         count_of(limits.stages.value_or(1), "stage"));
  }
  return planning::Search(table, limits).run();
}

}  // namespace sluice
