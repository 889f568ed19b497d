#include "partitioner/search/stages.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "partitioner/search/growing_stage.h"

namespace sluice::planning {
namespace {

// The coarsest blocks without cycles that each lie in one replica group.
Blocks acyclic_parts(const CostGraph& graph, const Blocks& blocks,
                     const std::vector<std::uint32_t>& group_of_node) {
  const auto respects_groups = [&](const Blocks& merged) {
    std::map<Block, std::uint32_t> group_of;
    for (std::size_t node = 0; node < group_of_node.size(); ++node) {
      if (group_of.emplace(merged.block_of[node], group_of_node[node]).first->second != group_of_node[node])
        return false;
    }
    return true;
  };
  if (Blocks merged = without_cycles(graph, blocks); respects_groups(merged)) return merged;
  if (Blocks merged = without_cycles(graph, grouped_nodes(graph, false)); respects_groups(merged))
    return merged;
  return without_cycles(graph, single_nodes(graph));
}

// Each stage takes all that its group can run by then. A group that can finish goes first, and otherwise the
// one with the earliest block.
class StageMaker {
 public:
  StageMaker(const Blocks& parts, std::vector<std::uint32_t> group_of, std::size_t group_count)
      : parts_(parts), group_of_(std::move(group_of)), ready_(group_count), outside_waits_(group_count) {
    for (Block part = 0; part < parts.size(); ++part) {
      if (waits_for_.emplace_back(parts.predecessors[part].size()) == 0)
        ready_[group_of_[part]].push_back(part);
      for (const Block before : parts.predecessors[part]) {
        if (group_of_[before] != group_of_[part]) ++outside_waits_[group_of_[part]];
      }
    }
  }

  // Returns each part's stage.
  std::vector<std::size_t> make(std::vector<std::size_t>& group_of_stage) && {
    std::vector<std::size_t> stage_of(parts_.size());
    while (const auto group = next_group()) {
      for (std::vector<Block>& ready = ready_[*group]; !ready.empty();) {
        const Block part = ready.back();
        ready.pop_back();
        stage_of[part] = group_of_stage.size();
        for (const Block next : parts_.successors[part]) {
          if (group_of_[next] != *group) --outside_waits_[group_of_[next]];
          if (--waits_for_[next] == 0) ready_[group_of_[next]].push_back(next);
        }
      }
      group_of_stage.push_back(*group);
    }
    return stage_of;
  }

 private:
  std::optional<std::size_t> next_group() const {
    std::optional<std::size_t> earliest;
    for (std::size_t group = 0; group < ready_.size(); ++group) {
      if (ready_[group].empty()) continue;
      if (outside_waits_[group] == 0) return group;
      if (!earliest || std::ranges::min(ready_[group]) < std::ranges::min(ready_[*earliest]))
        earliest = group;
    }
    return earliest;
  }

  const Blocks& parts_;
  std::vector<std::uint32_t> group_of_;
  std::vector<std::size_t> waits_for_;      // by part
  std::vector<std::vector<Block>> ready_;   // by group
  std::vector<std::size_t> outside_waits_;  // by group: edges from other groups that are not yet met
};

// Chooses the cut that fewest bytes cross, within the middle half of the stage's time if a block ends there.
std::size_t best_division(const Problem& problem, GrowingStage& front, const std::vector<Block>& blocks,
                          double time) {
  std::pair<double, double> best{kUnlimited, 0};
  std::size_t division = 1;
  double before = 0;
  for (std::size_t i = 1; i < blocks.size(); ++i) {
    front.push(blocks[i - 1]);
    before += least_time(problem, blocks[i - 1]);
    const std::pair badness{std::max(std::abs(before - (time / 2)), time / 4), front.crossing_bytes()};
    if (badness < best) {
      best = badness;
      division = i;
    }
  }
  front.clear();
  return division;
}

}  // namespace

Placement placement_of(const CostTable& table, const Problem& problem, const Split& split) {
  std::vector<std::uint32_t> group_of_node;
  for (const Block block : problem.blocks.block_of) group_of_node.push_back(split.group_of[block]);
  const Blocks parts = acyclic_parts(table.graph, problem.blocks, group_of_node);
  std::vector<std::uint32_t> group_of_part(parts.size());
  for (std::size_t node = 0; node < group_of_node.size(); ++node)
    group_of_part[parts.block_of[node]] = group_of_node[node];

  Placement placement;
  const auto stage_of =
      StageMaker(parts, std::move(group_of_part), split.groups.size()).make(placement.group_of_stage);
  for (const Block part : parts.block_of) placement.stage_of.push_back(stage_of[part]);
  for (const Split::UniformGroup& group : split.groups) {
    placement.groups.emplace_back(group.replicas, problem.modes[group.mode].replica);
  }
  return placement;
}

void subdivide(const Problem& problem, Placement& placement, std::size_t count) {
  std::vector<std::size_t> stage_of(problem.blocks.size());
  for (std::size_t node = 0; node < placement.stage_of.size(); ++node) {
    stage_of[problem.blocks.block_of[node]] = placement.stage_of[node];
  }
  GrowingStage front(problem);
  while (placement.group_of_stage.size() < count) {
    std::vector<std::vector<Block>> blocks(placement.group_of_stage.size());
    std::vector<double> times(blocks.size());
    for (Block block = 0; block < stage_of.size(); ++block) {
      blocks[stage_of[block]].push_back(block);
      times[stage_of[block]] += least_time(problem, block);
    }
    for (std::size_t stage = 0; stage < blocks.size(); ++stage) {
      if (blocks[stage].size() < 2) times[stage] = -1;
    }
    const std::size_t longest = std::ranges::max_element(times) - times.begin();
    const Block first_moved = blocks[longest][best_division(problem, front, blocks[longest], times[longest])];
    for (Block block = 0; block < stage_of.size(); ++block) {
      if (stage_of[block] > longest || (stage_of[block] == longest && block >= first_moved))
        ++stage_of[block];
    }
    std::vector<std::size_t>& groups = placement.group_of_stage;
    groups.insert(groups.begin() + static_cast<std::ptrdiff_t>(longest), std::size_t{groups[longest]});
  }
  for (std::size_t node = 0; node < placement.stage_of.size(); ++node) {
    placement.stage_of[node] = stage_of[problem.blocks.block_of[node]];
  }
}

}  // namespace sluice::planning
