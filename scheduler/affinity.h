#pragma once

#include <map>
#include <span>

#include "base/clock.h"
#include "base/mutex.h"

namespace sluice {

// Keeps the calls of each lane on one replica for as long as that is available. A new lane goes to the
// replica that has the fewest busy ones. Thread-safe.
class Affinity {
 public:
  // The replicas are known by their addresses, and there must be one. Returns its position.
  std::size_t choose(std::uint64_t lane, std::span<const void* const> available);

 private:
  struct Choice {
    const void* replica = nullptr;
    Clock::time_point used;
  };

  Mutex mutex_;
  std::map<std::uint64_t, Choice> choices_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice
