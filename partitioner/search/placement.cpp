#include "partitioner/search/placement.h"

#include <algorithm>
#include <set>

namespace sluice {

std::size_t Placement::batch(const CostTable& table) const {
  const Replica& any = groups.front().front();
  return table.pools[any.pool].timings[any.timing].batch;
}

Estimate estimate(const CostTable& table, const Placement& placement) {
  struct Share {
    std::vector<std::size_t> nodes;
    double bytes = 0;
    double transfers = 0;
  };
  std::vector<Share> shares(placement.groups.size());
  for (std::size_t node = 0; node < table.graph.nodes.size(); ++node) {
    shares[placement.group_of(node)].nodes.push_back(node);
  }
  for (const CostGraph::Value& value : table.graph.values) {
    std::set<std::size_t> groups{placement.group_of(value.producer)};
    for (const std::size_t consumer : value.consumers) groups.insert(placement.group_of(consumer));
    if (groups.size() == 1) continue;
    for (const std::size_t group : groups) {
      shares[group].bytes += value.bytes;
      ++shares[group].transfers;
    }
  }

  Estimate result;
  const auto batch = static_cast<double>(placement.batch(table));
  for (std::size_t index = 0; index < shares.size(); ++index) {
    const Share& share = shares[index];
    Estimate::GroupCost& group = result.groups.emplace_back();
    for (const std::size_t node : share.nodes) group.weight_bytes += table.graph.nodes[node].weight_bytes;
    double rate = 0;
    for (const Placement::Replica& replica : placement.groups[index]) {
      const CostTable::Pool& pool = table.pools[replica.pool];
      double time = (share.bytes * pool.time_per_byte) + (share.transfers * pool.time_per_transfer / batch);
      for (const std::size_t node : share.nodes) time += pool.timings[replica.timing].times[node];
      rate += time > 0 ? 1 / time : kUnlimited;
      group.run_time = std::max(group.run_time, batch * time);
    }
    group.time_per_sample = rate > 0 ? 1 / rate : kUnlimited;
    result.latency += group.run_time;
    if (group.time_per_sample > result.time_per_sample) {
      result.time_per_sample = group.time_per_sample;
      result.bottleneck = index;
    }
  }
  return result;
}

std::vector<ReplicaIds> assign_ids(const CostTable& table, const Placement& placement) {
  struct Claim {
    std::size_t pool;
    std::size_t width;
    std::vector<int>* ids;
  };
  std::vector<ReplicaIds> groups(placement.groups.size());
  std::vector<Claim> claims;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    groups[group].resize(placement.groups[group].size());
    for (std::size_t i = 0; i < groups[group].size(); ++i) {
      const auto [pool, timing] = placement.groups[group][i];
      claims.push_back({pool, table.pools[pool].timings[timing].width, &groups[group][i]});
    }
  }
  std::ranges::stable_sort(claims, std::greater(), &Claim::width);
  std::vector<std::size_t> next_id(table.pools.size());
  for (const auto& [pool, width, ids] : claims) {
    while (ids->size() < width) ids->push_back(table.pools[pool].ids.at(next_id[pool]++));
  }
  return groups;
}

}  // namespace sluice
