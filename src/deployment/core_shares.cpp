#include "deployment/core_shares.h"

#include <algorithm>
#include <map>

#include "platform/machine.h"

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

std::vector<CpuList> place_models(const std::vector<CoreNeeds>& models, std::vector<CpuList> taken) {
  std::vector<CpuList> places(models.size());
  std::erase(taken, CpuList());
  const auto needs_cores = [](const CoreNeeds& model) {
    return model.wants_a_share || !model.chosen.empty();
  };
  if (taken.size() + std::ranges::count_if(models, needs_cores) <= 1) return places;
  for (const CoreNeeds& model : models) {
    if (!model.chosen.empty()) taken.push_back(model.chosen);
  }
  const std::vector<CpuList> shares =
      share_cores(usable_cpus(), taken, std::ranges::count_if(models, &CoreNeeds::wants_a_share));
  auto share = shares.begin();
  for (std::size_t i = 0; i < models.size(); ++i) {
    if (models[i].wants_a_share) places[i] = *share++;
  }
  return places;
}

}  // namespace sluice
