#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "profiler/report/profile.h"
#include "profiler/report/rebalance.h"

namespace sluice {
namespace {

constexpr double kSaturated = 0.8;
constexpr double kEven = 0.9;  // the cores' mean load, as a share of the busiest one's

struct CoreUse {
  double busy = 0;
  std::vector<const StageProfile*> stages;
};

// The load on each core, by the core's name. A GPU counts as one core.
std::map<std::string, CoreUse> use_of_cores(const Profile& profile) {
  std::map<std::string, CoreUse> cores;
  for (const StageProfile& stage : profile.stages) {
    std::set<std::string> names;
    for (const int cpu : cpus_of(stage.devices)) names.insert(Device({cpu}).name());
    for (const Device& device : stage.devices) {
      if (!device.is_cpu()) names.insert(device.name());
    }
    for (const std::string& name : names) {
      cores[name].busy += stage.busy;
      cores[name].stages.push_back(&stage);
    }
  }
  return cores;
}

}  // namespace

std::string advise(const Profile& profile) {
  const std::map<std::string, CoreUse> cores = use_of_cores(profile);
  const std::string_view core =
      cores.begin()->first.starts_with("cpu") && cores.rbegin()->first.starts_with("cpu") ? "core" : "device";
  const auto& [name, busiest] =
      *std::ranges::max_element(cores, {}, [](const auto& each) { return each.second.busy; });
  if (busiest.busy == 0) return "No request has run lately.";
  const StageProfile& slowest = profile.bottleneck();
  if (profile.unfinished > 0) {
    return fmt::format(
        "The load is far above the {:.1f} requests/s that get through. Offer less, or give stage {} more "
        "devices.",
        profile.throughput, quote(slowest.name));
  }
  const StageProfile& moving = *std::ranges::max_element(
      profile.stages, {}, [](const StageProfile& stage) { return stage.transfer_ms.mean; });
  if (busiest.busy < kSaturated && moving.transfer_ms.mean > 2 * slowest.service_ms.mean) {
    return fmt::format(
        "Stage {} takes {:.3g} ms to move its tensors and {:.3g} ms to compute. Cut where less crosses, or "
        "keep more on one device.",
        quote(moving.name), moving.transfer_ms.mean, moving.service_ms.mean);
  }
  if (busiest.busy < kSaturated) {
    return fmt::format(
        "No {} is busier than {:.0f}%, so the load or the hand-offs set the rate. Send more requests at "
        "once, or batch them; stage {} would fill up first.",
        core, 100 * busiest.busy, quote(slowest.name));
  }
  double mean = 0;
  for (const auto& [other, use] : cores) mean += use.busy / static_cast<double>(cores.size());
  if (mean >= kEven * busiest.busy) {
    return fmt::format(
        "The {}s are evenly loaded, and {:.0f}% busy. Add devices, or speed up the slowest operators of "
        "stage {} (profile --ops).",
        core, 100 * std::min(1.0, mean), quote(slowest.name));
  }
  const StageProfile& heaviest = **std::ranges::max_element(busiest.stages, {}, &StageProfile::busy);
  const std::string cause = fmt::format("Stage {} holds the others back on {}.", quote(heaviest.name), name);
  const std::optional<Rebalance> better = rebalance(profile, busiest.busy);
  if (!better) return cause + " Give it more devices, or let `sluice partition` cut the model anew.";
  std::vector<std::string> moves;
  for (std::size_t i = 0; i < profile.stages.size(); ++i) {
    if (better->devices[i] == profile.stages[i].devices) continue;
    moves.push_back(fmt::format("{} `device: [{}]`", quote(profile.stages[i].name),
                                fmt::join(device_names(better->devices[i]), ", ")));
  }
  return fmt::format("{} For about {:.1f} requests/s, give {}.", cause, better->throughput,
                     fmt::join(moves, " and "));
}

}  // namespace sluice
