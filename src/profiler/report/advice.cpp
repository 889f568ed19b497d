#include "profiler/report/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/text.h"

namespace sluice {
namespace {

constexpr double kSaturated = 0.8;
constexpr double kEven = 0.9;  // the cores' mean load, as a share of the busiest one's

struct CoreUse {
  double busy = 0;
  std::vector<const StageProfile*> stages;
};

std::map<int, CoreUse> use_of_cores(const Profile& profile) {
  std::map<int, CoreUse> cores;
  for (const StageProfile& stage : profile.stages) {
    for (const int cpu : cpus_of(stage.devices)) {
      cores[cpu].busy += stage.busy;
      cores[cpu].stages.push_back(&stage);
    }
  }
  return cores;
}

}  // namespace

std::string advise(const Profile& profile) {
  const std::map<int, CoreUse> cores = use_of_cores(profile);
  const auto& [cpu, busiest] =
      *std::ranges::max_element(cores, {}, [](const auto& core) { return core.second.busy; });
  if (busiest.busy == 0) return "No request has run lately.";
  const StageProfile& slowest = profile.bottleneck();
  if (profile.unfinished > 0) {
    return fmt::format(
        "The load is far above the {:.1f} requests/s that get through. Offer less, or give stage {} more "
        "devices.",
        profile.throughput, quote(slowest.name));
  }
  if (busiest.busy < kSaturated) {
    return fmt::format(
        "No core is busier than {:.0f}%, so the load or the hand-offs set the rate. Send more requests at "
        "once, or batch "
        "them; stage {} would fill up first.",
        100 * busiest.busy, quote(slowest.name));
  }
  double mean = 0;
  for (const auto& [other, use] : cores) mean += use.busy / static_cast<double>(cores.size());
  if (mean >= kEven * busiest.busy) {
    return fmt::format(
        "The cores are evenly loaded, and {:.0f}% busy. Add devices, or speed up the slowest operators of "
        "stage {} (profile --ops).",
        100 * std::min(1.0, mean), quote(slowest.name));
  }
  const StageProfile& heaviest = **std::ranges::max_element(busiest.stages, {}, &StageProfile::busy);
  const std::string gain =
      fmt::format("even cores would give about {:.1f} requests/s", profile.throughput * busiest.busy / mean);
  if (busiest.stages.size() > 1) {
    return fmt::format(
        "Stage {} shares cpu:{}, the busiest core, with {}. Move one of them to an idler core: {}.",
        quote(heaviest.name), cpu, count_of(busiest.stages.size() - 1, "other stage"), gain);
  }
  return fmt::format(
      "Stage {} holds the others back. Give it another replica, or move about {:.0f}% of its work to other "
      "stages (sluice partition): {}.",
      quote(heaviest.name), 100 * (1 - (mean / busiest.busy)), gain);
}

}  // namespace sluice
