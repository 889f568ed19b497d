#pragma once

#include "profiler/report/profile.h"

namespace sluice {

struct Rebalance {
  std::vector<std::vector<Device>> devices;  // by stage
  double throughput = 0;
};

// The planner's best placement of the same stages on the same cores, by their measured times. Nothing unless
// all run on cores, and it is clearly faster. `busiest` is the share of its time that the busiest core works.
std::optional<Rebalance> rebalance(const Profile& profile, double busiest);

}  // namespace sluice
