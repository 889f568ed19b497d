#pragma once

#include "partitioner/device_pools.h"
#include "partitioner/subject.h"

namespace sluice {

// Times the nodes on each pool, at each of its widths and each batch size. The first batch size must be 1.
CostTable measure_costs(Subject& subject, const DevicePools& devices, const Network& network,
                        const std::vector<std::size_t>& batches);

}  // namespace sluice
