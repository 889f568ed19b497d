#pragma once

#include <limits>
#include <span>
#include <stop_token>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "tensor/tensor.h"

namespace sluice {

// One request of a sequence.
struct SequenceStep {
  std::uint64_t key = 0;     // no other sequence of the runner's has it
  std::uint64_t number = 0;  // of the steps that were applied before it
  std::size_t rows = 0;      // in its batch; 0 if it runs alone
  bool ends = false;
};

// What a run fails with when it honours its context's `stop`.
inline Error nobody_waits() {
  return {ErrorCode::kCancelled, "nobody waits for the answer"};
}

// What every stage knows of the request, or the batch, that it runs.
struct RunContext {
  Clock::time_point deadline = kNever;
  std::stop_token stop;  // asked when nobody waits for the answer any more, as after the deadline
  Clock::duration stuck_after = Clock::duration::max();  // an executor that can end a run this long should
  std::uint64_t max_bytes = std::numeric_limits<std::uint64_t>::max();  // of tensors, in one stage at once
  std::vector<SequenceStep> sequences;  // in the order of the batch's rows; empty if states are plain tensors
  std::optional<std::uint64_t> lane;    // calls of one lane take the same replicas, in order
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

  // A sequence has ended, and has no run under way. Any thread may call this.
  virtual void forget(std::uint64_t /*key*/) {}

  // Whether it ends a run that is stuck or given up, whatever that run does. Any thread may call this.
  virtual bool ends_overdue_runs() const { return false; }

  // The memory that its runs have needed, apart from the weights. Any thread may call this.
  virtual std::uint64_t working_bytes() const { return 0; }
};

}  // namespace sluice
