#pragma once

#include "base/clock.h"
#include "partitioner/search/placement.h"

namespace sluice {

struct SearchLimits {
  bool replicas = true;                    // whether a group may have several replicas
  bool contiguous = false;                 // whether each group must run a single stage
  std::optional<std::size_t> stages;       // an exact count; they share devices only if too few
  std::vector<std::size_t> pool_of_stage;  // empty, or the required pool of each stage
  double max_latency = kUnlimited;
  std::size_t least_width = 1;
  std::size_t most_width = kMostDevicesInPool;
  std::size_t most_batch = std::numeric_limits<std::size_t>::max();
  Clock::duration budget = std::chrono::seconds(15);  // the search may overrun it to find a first plan

  bool allows(const CostTable::Pool& pool, const CostTable::Timing& timing) const {
    return timing.width >= least_width && timing.width <= std::min(most_width, pool.ids.size()) &&
           timing.batch <= most_batch;
  }
};

struct SearchResult {
  Placement placement;
  double lower_bound = 0;  // no placement within the limits takes less time for each sample
};

// The placement with the least time for each sample: see Estimate. It considers the whole graph on any
// devices, and then replica groups of like devices: first as a chain of stages, and then with any node in any
// group. Of equal ones it prefers the first in that list, and the smaller batch. The result is reproducible
// unless the budget runs out. Throws, saying what is missing, if it finds none.
SearchResult search(const CostTable& table, const SearchLimits& limits);

}  // namespace sluice
