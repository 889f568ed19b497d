#pragma once

#include "pipeline/pipeline.h"
#include "scheduler/scheduler.h"

namespace sluice {

inline constexpr std::size_t kDefaultQueueLimit = 64;

// Loads every stage on its devices, which must be set, and starts the workers. The scheduler takes and gives
// tensors in the order of the pipeline's signature, and does not need the pipeline to live on.
std::unique_ptr<Scheduler> launch(const Pipeline& pipeline, std::size_t queue_limit = kDefaultQueueLimit);

// Likewise, for a pipeline that has been launched before, and then passed through link_layouts.
std::unique_ptr<Scheduler> launch_linked(const Pipeline& linked, std::size_t queue_limit);

// What can be known of its remote stages without their hosts.
void require_fit_for_hosts(const Pipeline& pipeline);

}  // namespace sluice
