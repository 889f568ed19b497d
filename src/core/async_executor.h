#pragma once

#include <optional>

#include "core/clock.h"
#include "core/executor.h"

namespace sluice {

// An executor whose device works by itself, and so can have several runs under way.
class AsyncExecutor : public Executor {
 public:
  struct Outcome {
    std::optional<Error> error;
    Clock::time_point began;  // of the device's own work
    Clock::time_point ended;
    Clock::duration transfer{};  // of the tensors, to the device and back
  };

  // One run. It and its tensors stay until it is finished.
  class Call {
   public:
    virtual ~Call() = default;

    // Exactly once, on any thread, when the device has let go of the tensors. Without an error, every output
    // is set.
    virtual void finish(Outcome outcome) = 0;

    std::span<const Tensor> inputs;
    std::span<Tensor> outputs;
  };

  // The most runs that may be under way.
  virtual std::size_t depth() const = 0;

  // One thread at a time calls it. It does not throw: a failure finishes the call.
  virtual void start(Call& call) = 0;

  // Starts one run, and waits for it.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) final;
};

}  // namespace sluice
