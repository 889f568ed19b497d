#pragma once

#include "partitioner/device_pools.h"
#include "partitioner/placement_target.h"

namespace sluice {

// Times the nodes on each pool, at each of its widths and each batch size. The first batch size must be 1.
CostTable measure_costs(PlacementTarget& target, const DevicePools& devices,
                        const std::vector<std::size_t>& batches);

}  // namespace sluice
