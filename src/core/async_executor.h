#pragma once

#include <functional>
#include <optional>

#include "core/clock.h"
#include "core/executor.h"

namespace sluice {

// An executor whose device works by itself, and so can have several runs under way.
class AsyncExecutor : public Executor {
 public:
  struct Outcome {
    std::optional<Error> error;
    bool try_elsewhere = false;  // the fault is this replica's, and not the request's
    Clock::time_point began;     // of the device's own work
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

    // Any thread may ask until it is finished. A device that can be told to give up should be.
    virtual Clock::time_point deadline() const { return kNever; }
    virtual bool wanted() const { return true; }

    std::span<const Tensor> inputs;
    std::span<Tensor> outputs;
  };

  // The most runs that may be under way.
  virtual std::size_t depth() const = 0;

  // One thread at a time calls it. It does not throw: a failure finishes the call.
  virtual void start(Call& call) = 0;

  // Whether its device is there just now, and why not. Any thread may ask.
  virtual bool available() const { return true; }
  virtual std::string outage() const { return {}; }

  // From now on `changed` is called, on any thread, whenever that changes.
  virtual void watch(const std::function<void()>& /*changed*/) {}

  // Starts one run, and waits for it.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) final;
};

}  // namespace sluice
