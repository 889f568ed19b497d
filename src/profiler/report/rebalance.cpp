#include "profiler/report/rebalance.h"

#include <algorithm>

#include "partitioner/search/search.h"

namespace sluice {
namespace {

constexpr double kLeastGain = 1.1;

// A stage on one core is taken to need all the time that its threads do now, which errs on the slow side.
CostTable costs_of(const Profile& profile, const std::vector<int>& cpus) {
  CostTable table{.pools = {{.kind = "cpu", .ids = cpus, .timings = {{}}}}};
  for (const StageProfile& stage : profile.stages) {
    double width = 0;
    for (const Device& device : stage.devices)
      width += static_cast<double>(device.cpus().size()) / static_cast<double>(stage.devices.size());
    const std::size_t node = table.graph.nodes.size();
    table.graph.nodes.push_back({stage.name});
    if (node > 0) table.graph.values.push_back({.producer = node - 1, .consumers = {node}});
    table.pools[0].timings[0].times.push_back(width * stage.service_ms.mean / 1000 /
                                              static_cast<double>(profile.batch));
  }
  return table;
}

}  // namespace

std::optional<Rebalance> rebalance(const Profile& profile, double busiest) {
  std::vector<Device> devices;
  for (const StageProfile& stage : profile.stages)
    std::ranges::copy(stage.devices, std::back_inserter(devices));
  if (!std::ranges::all_of(devices, &Device::is_cpu)) return std::nullopt;
  const CostTable table = costs_of(profile, cpus_of(devices));
  const Placement placement = search(table, {.budget = std::chrono::milliseconds(20)}).placement;
  const double seconds = estimate(table, placement).time_per_sample;
  if (seconds <= 0) return std::nullopt;
  Rebalance better{.throughput = std::min(1.0, busiest) / seconds};
  if (better.throughput < kLeastGain * profile.throughput) return std::nullopt;
  const std::vector<ReplicaIds> ids = assign_ids(table, placement);
  for (std::size_t stage = 0; stage < profile.stages.size(); ++stage) {
    const ReplicaIds& replicas = ids[placement.group_of(stage)];
    better.devices.emplace_back(replicas.begin(), replicas.end());
  }
  return better;
}

}  // namespace sluice
