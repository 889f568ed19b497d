#pragma once

#include <optional>

#include "scheduler/executor.h"

namespace sluice {

// What the executors of one call arrange among themselves, so that its tensors pass them by. Thread-safe.
class Itinerary {
 public:
  // All of it outlives the itinerary.
  struct Start {
    std::span<const Tensor> inputs;
    const RunContext* context = nullptr;
    std::span<const std::optional<std::size_t>> holders;  // by stage: the replica that must run it, if any
  };

  virtual ~Itinerary() = default;

  // The replica that expects the call.
  virtual std::optional<std::size_t> replica_in(std::size_t stage) const = 0;

  // Whether the call, which has failed, may yet succeed without an itinerary.
  virtual bool should_start_over() const = 0;
};

}  // namespace sluice
