#pragma once

#include <limits>
#include <span>
#include <stop_token>

#include "base/clock.h"
#include "tensor/tensor.h"

namespace sluice {

// What every stage knows of the request, or the batch, that it runs.
struct RunContext {
  Clock::time_point deadline = kNever;
  std::stop_token stop;  // asked when nobody waits for the answer any more, as after the deadline
  Clock::duration stuck_after = Clock::duration::max();  // an executor that can end a run this long should
  std::uint64_t max_bytes = std::numeric_limits<std::uint64_t>::max();  // of tensors, in one stage at once
};

// Runs one replica of a stage. One thread at a time calls it.
class Executor {
 public:
  virtual ~Executor() = default;

  // Sets every output, or throws and stays usable. Other stages may be reading the inputs. The outputs
  // stay valid through later runs and after the executor is gone. It should throw soon after a stop is asked.
  virtual void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) = 0;

  // Whether a run is slow unless its shapes are among the few that it has run lately.
  virtual bool prefers_few_shapes() const { return false; }

  // Whether it ends a run that is stuck or given up, whatever that run does. Any thread may call this.
  virtual bool ends_overdue_runs() const { return false; }

  // The memory that its runs have needed, apart from the weights. Any thread may call this.
  virtual std::uint64_t working_bytes() const { return 0; }
};

}  // namespace sluice
