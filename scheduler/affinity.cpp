#include "scheduler/affinity.h"

#include <algorithm>

namespace sluice {

std::size_t Affinity::choose(std::uint64_t lane, std::span<const void* const> available) {
  constexpr std::size_t kMostLanes = 1024;
  constexpr std::chrono::seconds kLately{2};
  const Clock::time_point now = Clock::now();
  const Lock lock(mutex_);
  Choice& choice = choices_[lane];
  if (std::ranges::count(available, choice.replica) == 0) {
    std::map<const void*, std::pair<std::size_t, Clock::time_point>>
        loads;  // of equals, the longest unused wins
    for (const auto& [other, each] : choices_) {
      auto& [count, used] = loads[each.replica];
      count += each.used > now - kLately ? 1 : 0;
      used = std::max(used, each.used);
    }
    choice.replica = std::ranges::min(available, {}, [&](const void* replica) { return loads[replica]; });
  }
  choice.used = now;
  const std::size_t position = std::ranges::find(available, choice.replica) - available.begin();
  if (choices_.size() > kMostLanes)
    choices_.erase(std::ranges::min_element(choices_, {}, [](const auto& each) { return each.second.used; }));
  return position;
}

}  // namespace sluice
