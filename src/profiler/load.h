#pragma once

#include "profiler/report/profile.h"
#include "scheduler/batcher.h"
#include "tensor/rows.h"

// Measuring under a load. Each resets the runner's counters, so nothing else may use it, and each throws
// the first request's error.
namespace sluice {

// The queue that a batcher needs for any load here.
inline constexpr std::size_t kLoadQueueLimit = std::size_t{1} << 20U;

struct Load {
  TensorList inputs;
  Clock::duration duration{};
  std::size_t batch = 1;  // each run takes this many copies of the request, joined
  bool is_warm = false;   // the pipeline has run under this load before, and only has to be filled

  TensorList batch_inputs() const { return batch == 1 ? inputs : join_rows(std::vector(batch, &inputs)); }
};

// Warms up, then keeps so many runs in flight. 0 means the runner's full load.
Profile profile_closed_loop(Batcher& batcher, const Load& load, std::size_t concurrency = 0);

// Requests arrive at random, `rate` a second, however far behind the pipeline is. A latency counts from the
// moment at which its request was due. Those that are not answered within twice the duration are given up.
Profile profile_open_loop(Batcher& batcher, const Load& load, double rate);

// Enlarges the history to hold a long measurement, in bounded memory.
void remember_more_runs(Batcher& batcher);

}  // namespace sluice
