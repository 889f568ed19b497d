#pragma once

#include <optional>

#include "scheduler/executor.h"
#include "scheduler/meter.h"
#include "tensor/buffer_pool.h"
#include "tensor/rows.h"

namespace sluice {

inline Error shutting_down() {
  return {ErrorCode::kUnavailable, "the model is shutting down"};
}

// A sequence's state after a call.
struct StateSummary {
  bool is_kept = false;    // after a failure, it is then as it was before
  std::size_t shapes = 0;  // equal for states that can be joined
  std::uint64_t bytes = 0;
};

struct Answer {
  TensorList outputs;
  std::optional<Error> error;        // if set, there are no outputs
  Clock::duration busy{};            // the sum of its stages' runs
  std::vector<StateSummary> states;  // one for each of the call's sequences, or none if all are lost
};

// A whole pipeline, wherever it runs. It has no queue: a Batcher makes requests wait for its credits.
// Thread-safe. No call may be in flight when it is destroyed.
class Runner {
 public:
  // One request or batch. It lives until it is finished, and the runner may take its inputs.
  class Call {
   public:
    virtual ~Call() = default;

    // Called exactly once, on any thread, perhaps inside `start`. The call's credit is free again by then. It
    // must not throw or block for long.
    virtual void finish(Answer answer) = 0;

    TensorList inputs;
    RunContext context;
  };

  struct Traits {
    std::size_t credits = 0;          // the most calls that may be in flight
    std::size_t full_load = 0;        // the calls in flight that leave no stage thread without its next one
    std::size_t parallel_runs = 1;    // the calls that its stages can work on at once
    std::size_t places = 1;           // the stage threads, GPUs and hosts that do that work
    bool prefers_few_shapes = false;  // as the executor of any replica does
    bool is_inline = false;           // `start` runs the stages on its own thread
  };

  struct WorkerStatus {
    int pid = 0;  // 0 if there is no worker just now
    std::uint64_t restarts = 0;
    bool is_stuck = false;  // new workers fail again and again, or never get ready
  };

  virtual ~Runner() = default;

  // The caller must have a credit free. It does not throw: a failure finishes the call.
  virtual void start(Call& call) = 0;

  // Drops the state of a sequence that has no call in flight. It neither throws nor finishes a call.
  virtual void forget(std::uint64_t key) = 0;

  virtual const Traits& traits() const = 0;

  // Inputs that lie in this pool's buffers reach the stages without a copy.
  virtual BufferPool& input_pool() const { return BufferPool::global(); }

  virtual std::vector<StageCounters> counters() const = 0;
  virtual History history() const = 0;
  virtual WorkerStatus worker() const { return {}; }

  // Why calls fail just now, whatever their inputs.
  virtual std::optional<std::string> outage() const = 0;

  // Only while no call is in flight. From then on, each replica remembers its last `kept_runs`.
  virtual void reset_counters(std::size_t kept_runs) = 0;
};

}  // namespace sluice
