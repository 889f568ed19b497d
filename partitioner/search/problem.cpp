#include "partitioner/search/problem.h"

#include <algorithm>
#include <numeric>

namespace sluice::planning {

Problem::Problem(const CostTable& table, Blocks merged, std::size_t batch_size, SearchLimits search_limits)
    : blocks(std::move(merged)),
      batch(static_cast<double>(batch_size)),
      limits(std::move(search_limits)),
      pool_count(table.pools.size()),
      weight_bytes(blocks.size()) {
  for (std::size_t index = 0; index < pool_count; ++index) {
    const CostTable::Pool& pool = table.pools[index];
    for (std::size_t timing = 0; timing < pool.timings.size(); ++timing) {
      const std::size_t width = pool.timings[timing].width;
      if (pool.timings[timing].batch != batch_size || !limits.allows(pool, pool.timings[timing])) continue;
      modes.push_back(
          {{index, timing}, width, pool.memory, pool.time_per_byte, pool.time_per_transfer / batch});
      devices.at(index) = static_cast<std::uint16_t>(pool.ids.size());
    }
  }
  times.resize(blocks.size() * modes.size());
  for (std::size_t node = 0; node < blocks.block_of.size(); ++node) {
    const Block block = blocks.block_of[node];
    weight_bytes[block] += table.graph.nodes[node].weight_bytes;
    for (std::size_t mode = 0; mode < modes.size(); ++mode) {
      const auto [pool, timing] = modes[mode].replica;
      double& time = times[(block * modes.size()) + mode];
      time += table.pools[pool].timings[timing].times[node];
      if (weight_bytes[block] > modes[mode].memory) time = kUnlimited;
    }
  }
}

std::size_t Problem::most_replicas() const {
  std::array<std::size_t, kMostPools> replicas{};
  for (const Mode& mode : modes) {
    replicas[mode.pool()] = std::max(replicas[mode.pool()], devices[mode.pool()] / mode.width);
  }
  return std::reduce(replicas.begin(), replicas.end());
}

double Split::time() const {
  return std::ranges::max(groups, {}, &UniformGroup::load).load();
}

void use_spare_devices(const Problem& problem, Split& split) {
  DeviceCounts spare = problem.devices;
  for (const Split::UniformGroup& group : split.groups) {
    const Mode& mode = problem.modes[group.mode];
    spare[mode.pool()] -= static_cast<std::uint16_t>(group.replicas * mode.width);
  }
  while (problem.limits.replicas) {
    Split::UniformGroup* slowest = nullptr;
    for (Split::UniformGroup& group : split.groups) {
      const Mode& mode = problem.modes[group.mode];
      if (spare[mode.pool()] >= mode.width && (slowest == nullptr || group.load() > slowest->load()))
        slowest = &group;
    }
    if (slowest == nullptr) return;
    const Mode& mode = problem.modes[slowest->mode];
    ++slowest->replicas;
    spare[mode.pool()] -= static_cast<std::uint16_t>(mode.width);
  }
}

void Progress::offer(Split split) {
  if (split.time() >= to_beat) return;
  to_beat = split.time();
  best = std::move(split);
}

Deadline Deadline::after_share(double share) const {
  const Clock::time_point now = Clock::now();
  return Deadline(now + std::chrono::duration_cast<Clock::duration>((end_ - now) * share));
}

}  // namespace sluice::planning
