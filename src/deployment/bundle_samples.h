#pragma once

#include "partitioner/plan.h"
#include "profiler/sample.h"

namespace sluice {

// Gives a pipeline that is about to be written the request that the user described, and each stage the
// tensors that this brings it, so that a host can measure and warm up its stage alone. Without hints, only
// stages for which made-up data may not do get them.
void attach_samples(Pipeline& pipeline, const PartitionOptions& options);

}  // namespace sluice
