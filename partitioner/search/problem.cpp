#include "partitioner/search/problem.h"

#include <algorithm>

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

std::size_t Problem::most_seats() const {
  std::array<std::size_t, kMostPools> seats{};
  for (const Mode& mode : modes) {
    seats[mode.pool()] = std::max(seats[mode.pool()], devices[mode.pool()] / mode.width);
  }
  std::size_t total = 0;
  for (const std::size_t count : seats) total += count;
  return total;
}

double Split::time() const {
  double slowest = 0;
  for (const Seat& seat : seats) slowest = std::max(slowest, seat.load());
  return slowest;
}

void use_spare_devices(const Problem& problem, Split& split) {
  DeviceCounts spare = problem.devices;
  for (const Split::Seat& seat : split.seats) {
    const Mode& mode = problem.modes[seat.mode];
    spare[mode.pool()] -= static_cast<std::uint16_t>(seat.replicas * mode.width);
  }
  while (problem.limits.replicas) {
    Split::Seat* slowest = nullptr;
    for (Split::Seat& seat : split.seats) {
      const Mode& mode = problem.modes[seat.mode];
      if (spare[mode.pool()] >= mode.width && (slowest == nullptr || seat.load() > slowest->load()))
        slowest = &seat;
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
