#pragma once

#include <functional>
#include <optional>

#include "base/clock.h"
#include "scheduler/itinerary.h"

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

    std::span<const Tensor> inputs;
    std::span<Tensor> outputs;
    const RunContext* context = nullptr;  // a device that can be told to give up should be
    Itinerary* itinerary = nullptr;       // if the flow makes them
  };

  // The most runs that may be under way.
  virtual std::size_t depth() const = 0;

  // How many devices stand behind it.
  virtual std::size_t places() const { return 1; }

  // One thread at a time calls it. It does not throw: a failure finishes the call.
  virtual void start(Call& call) = 0;

  // Whether its device is there just now, and why not. Any thread may ask.
  virtual bool available() const { return true; }
  virtual std::string outage() const { return {}; }

  // About how long it takes for each run under way. Zero if it does not know. Any thread may ask.
  virtual Clock::duration expected_time() const { return {}; }

  // From now on `changed` is called, on any thread, whenever `available` changes, or `expected_time` does
  // other than just before a run is finished.
  virtual void watch(const std::function<void()>& /*changed*/) {}

  // Starts one run, and waits for it.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) final;
};

}  // namespace sluice
