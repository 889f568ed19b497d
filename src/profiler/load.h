#pragma once

#include "profiler/report/profile.h"
#include "scheduler/rows.h"
#include "scheduler/scheduler.h"

// Measuring under a load. Each resets the scheduler's counters, so nothing else may use it, and each throws
// the first request's error.
namespace sluice {

// The queue that a scheduler needs for any load here.
inline constexpr std::size_t kLoadQueueLimit = std::size_t{1} << 20U;

struct Load {
  TensorList inputs;
  Clock::duration duration{};
  std::size_t batch = 1;  // each run takes this many copies of the request, joined

  TensorList batch_inputs() const { return batch == 1 ? inputs : join_rows(std::vector(batch, &inputs)); }
};

// Warms up, then keeps so many runs in flight. 0 means the scheduler's full load.
Profile profile_closed_loop(Scheduler& scheduler, const Load& load, std::size_t concurrency = 0);

// Requests arrive at random, `rate` a second, however far behind the pipeline is. A latency counts from the
// moment at which its request was due. Those that have not begun within twice the duration are given up.
Profile profile_open_loop(Scheduler& scheduler, const Load& load, double rate);

// So that the history holds a long measurement, in bounded memory.
void remember_more_runs(Scheduler& scheduler, std::size_t extra_runs = 0);

}  // namespace sluice
