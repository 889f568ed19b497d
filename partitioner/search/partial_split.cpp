#include "partitioner/search/partial_split.h"

#include <algorithm>
#include <cmath>

namespace sluice::planning {

PartialSplit::PartialSplit(const Problem& problem)
    : problem_(problem),
      spare_(problem.devices),
      group_of_(problem.blocks.size(), kNowhere),
      touches_(problem.blocks.nets.size()) {}

bool PartialSplit::can_open(std::size_t mode) const {
  return spare_[problem_.modes[mode].pool()] >= problem_.modes[mode].width;
}

void PartialSplit::open(std::size_t mode, std::size_t replicas) {
  spare_[problem_.modes[mode].pool()] -= static_cast<std::uint16_t>(replicas * problem_.modes[mode].width);
  groups_.push_back({mode, replicas});
}

void PartialSplit::close_last() {
  const Mode& mode = problem_.modes[groups_.back().mode];
  spare_[mode.pool()] += static_cast<std::uint16_t>(groups_.back().replicas * mode.width);
  groups_.pop_back();
}

bool PartialSplit::fits(Block block, std::uint32_t group) const {
  const std::size_t mode = groups_[group].mode;
  return problem_.time(block, mode) != kUnlimited &&
         groups_[group].weight_bytes + problem_.weight_bytes[block] <= problem_.modes[mode].memory;
}

void PartialSplit::charge(std::uint32_t group, std::uint32_t net, double sign) {
  groups_[group].time +=
      sign * problem_.modes[groups_[group].mode].time_of(problem_.blocks.nets[net].bytes, 1);
}

void PartialSplit::add(Block block, std::uint32_t group) {
  group_of_[block] = group;
  groups_[group].time += problem_.time(block, groups_[group].mode);
  groups_[group].weight_bytes += problem_.weight_bytes[block];
  for (const std::uint32_t net : problem_.blocks.nets_of[block]) {
    std::vector<Touch>& touches = touches_[net];
    if (const auto own = std::ranges::find(touches, group, &Touch::group); own != touches.end()) {
      ++own->blocks;
      continue;
    }
    if (touches.size() == 1) charge(touches.front().group, net, 1);
    if (!touches.empty()) charge(group, net, 1);
    touches.push_back({group, 1});
  }
}

void PartialSplit::remove(Block block) {
  const std::uint32_t group = std::exchange(group_of_[block], kNowhere);
  groups_[group].time -= problem_.time(block, groups_[group].mode);
  groups_[group].weight_bytes -= problem_.weight_bytes[block];
  for (const std::uint32_t net : problem_.blocks.nets_of[block]) {
    std::vector<Touch>& touches = touches_[net];
    const auto own = std::ranges::find(touches, group, &Touch::group);
    if (--own->blocks > 0) continue;
    *own = touches.back();
    touches.pop_back();
    if (!touches.empty()) charge(group, net, -1);
    if (touches.size() == 1) charge(touches.front().group, net, -1);
  }
}

double PartialSplit::time() const {
  return std::ranges::max(groups_, {}, &OpenGroup::load).load();
}

bool PartialSplit::can_beat(double time) const {
  if (!problem_.limits.replicas) return this->time() < time;
  std::array<double, kMostPools> needed{};
  return std::ranges::all_of(groups_, [&](const OpenGroup& group) {
    const Mode& mode = problem_.modes[group.mode];
    needed[mode.pool()] +=
        (std::floor(std::max(0.0, group.time) / time) + 1) * static_cast<double>(mode.width);
    return needed[mode.pool()] <= problem_.devices[mode.pool()];
  });
}

double PartialSplit::latency() const {
  double sum = 0;
  for (const OpenGroup& group : groups_) sum += group.time;
  return problem_.batch * sum;
}

Split PartialSplit::split() const {
  Split split;
  std::vector<std::uint32_t> number(groups_.size(), kNowhere);
  for (const std::uint32_t group : group_of_) {
    if (number[group] == kNowhere) {
      number[group] = static_cast<std::uint32_t>(split.groups.size());
      split.groups.push_back({groups_[group].mode, 1, groups_[group].time});
    }
    split.group_of.push_back(number[group]);
  }
  use_spare_devices(problem_, split);
  return split;
}

}  // namespace sluice::planning
