#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "platform/device.h"

namespace sluice {

// One request's run in one stage. A batch is one request.
struct Run {
  std::uint64_t request = 0;  // in the order of entry
  Clock::time_point queued;
  Clock::time_point began;
  Clock::time_point ended;
  Clock::duration transfer{};  // to a GPU or a host and back, outside the times above
  std::uint64_t bytes_in = 0;
  std::uint64_t bytes_out = 0;
  bool then_blocked = false;  // the wait that follows is for later stages, and not for work
};

// A scheduler's latest runs, and what a reader needs to make sense of them.
struct History {
  struct Replica {
    Device device;
    std::vector<Run> runs;                     // the oldest first
    Clock::time_point complete_since;          // it has forgotten no run that ended later
    Clock::time_point running_since = kNever;  // of a run that has not ended
  };

  struct Stage {
    std::string name;
    std::vector<std::size_t> producers;  // earlier stages
    bool reads_request = false;
    bool answers = false;
    std::uint64_t weight_bytes = 0;
    std::uint64_t working_bytes = 0;  // of all replicas
    std::size_t most_at_once = 0;     // the runs that they may have under way
    std::vector<Replica> replicas;
  };

  std::vector<Stage> stages;
  Clock::time_point taken;
};

}  // namespace sluice
