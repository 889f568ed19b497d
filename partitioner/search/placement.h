#pragma once

#include "partitioner/search/cost_table.h"

namespace sluice {

// Which nodes run where, in the terms of a cost table.
struct Placement {
  struct Replica {
    std::size_t pool = 0;
    std::size_t timing = 0;  // an index into the pool's timings

    bool operator==(const Replica&) const = default;
  };

  // Replicas that run the same nodes and share out the samples. No other group uses their devices.
  using ReplicaGroup = std::vector<Replica>;

  std::vector<ReplicaGroup> groups;
  Assignment stage_of;                      // by node
  std::vector<std::size_t> group_of_stage;  // a group may run several stages

  std::size_t group_of(std::size_t node) const { return group_of_stage[stage_of[node]]; }
  std::size_t batch(const CostTable& table) const;
  bool operator==(const Placement&) const = default;
};

// The cost model. A replica's time is that of its nodes, plus one transfer for each tensor that enters or
// leaves its replica group. The rates of a group's replicas add up, and the slowest group sets the pace.
struct Estimate {
  struct GroupCost {
    double time_per_sample = 0;
    double run_time = 0;  // for one batch on the slowest replica
    double weight_bytes = 0;
  };

  std::vector<GroupCost> groups;
  std::size_t bottleneck = 0;  // the index of the slowest group
  double time_per_sample = 0;
  double latency = 0;  // the sum of the run times
};

Estimate estimate(const CostTable& table, const Placement& placement);

// The device ids of each replica, by replica group. Wide replicas are assigned first, so that none straddles
// two caches or NUMA nodes of a size that its width divides.
using ReplicaIds = std::vector<std::vector<int>>;
std::vector<ReplicaIds> assign_ids(const CostTable& table, const Placement& placement);

}  // namespace sluice
