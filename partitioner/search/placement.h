#pragma once

#include "partitioner/search/cost_table.h"

namespace sluice {

// Which nodes run where, in the terms of a cost table.
struct Placement {
  struct Replica {
    std::size_t pool = 0;
    std::size_t timing = 0;  // of that pool

    bool operator==(const Replica&) const = default;
  };

  // Devices that all run the same nodes, and share out the samples. No other seat has them.
  using Seat = std::vector<Replica>;

  std::vector<Seat> seats;
  Assignment stage_of;                     // by node
  std::vector<std::size_t> seat_of_stage;  // a seat may hold several

  std::size_t seat_of(std::size_t node) const { return seat_of_stage[stage_of[node]]; }
  std::size_t batch(const CostTable& table) const;
  bool operator==(const Placement&) const = default;
};

// The cost model. A replica's time is that of its nodes, plus one transfer for each tensor that enters or
// leaves its seat. The rates of a seat's replicas add up, and the slowest seat sets the pace.
struct Estimate {
  struct Seat {
    double time_per_sample = 0;
    double run_time = 0;  // of one batch on its slowest replica
    double weight_bytes = 0;
  };

  std::vector<Seat> seats;
  std::size_t bottleneck = 0;  // a seat
  double time_per_sample = 0;
  double latency = 0;  // the sum of the run times
};

Estimate estimate(const CostTable& table, const Placement& placement);

// The ids of each seat's replicas. Wide replicas are dealt first, so that none straddles two groups of a size
// that its width divides.
using SeatIds = std::vector<std::vector<int>>;
std::vector<SeatIds> deal_ids(const CostTable& table, const Placement& placement);

}  // namespace sluice
