#pragma once

#include "pipeline/pipeline.h"
#include "scheduler/batcher.h"
#include "scheduler/scheduler.h"

namespace sluice {

inline constexpr std::size_t kDefaultQueueLimit = 64;

// Makes the executors of a compiled pipeline, and starts its threads. The scheduler takes and gives tensors
// in the order of the pipeline's signature, and does not need the pipeline to live on.
std::unique_ptr<Scheduler> schedule(const Pipeline& compiled);

// Checks the devices of a placed pipeline, compiles it and schedules it.
std::unique_ptr<Scheduler> make_scheduler(const Pipeline& pipeline);

// Runs a placed pipeline in this process, behind a queue.
std::unique_ptr<Batcher> launch(const Pipeline& pipeline, std::size_t queue = kDefaultQueueLimit);

// Checks what can be known of a pipeline's remote stages without their hosts.
void require_fit_for_hosts(const Pipeline& pipeline);

}  // namespace sluice
