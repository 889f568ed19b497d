#include "daemon/core_shares.h"

#include <algorithm>
#include <map>

namespace sluice {

std::vector<CpuList> share_cores(const CpuList& usable, const std::vector<CpuList>& taken,
                                 std::size_t count) {
  std::map<int, int> users;
  for (const CpuList& cpus : taken) {
    for (const int cpu : cpus) ++users[cpu];
  }
  const std::size_t free = std::ranges::count(usable, 0, [&](int cpu) { return users[cpu]; });
  std::vector<CpuList> shares;
  for (std::size_t i = 0; i < count; ++i) {
    CpuList& share = shares.emplace_back(usable);
    std::ranges::stable_sort(share, {}, [&](int cpu) { return users[cpu]; });
    share.resize(free >= count ? (free + count - 1 - i) / count
                               : std::max<std::size_t>(1, usable.size() / (taken.size() + count)));
    std::ranges::sort(share);
    for (const int cpu : share) ++users[cpu];
  }
  return shares;
}

}  // namespace sluice
