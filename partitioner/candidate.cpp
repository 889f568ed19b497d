#include "partitioner/candidate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "partitioner/assignment.h"
#include "profiler/load.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

Device device_with(const std::string& kind, const std::vector<int>& ids, const std::vector<Device>& named) {
  if (kind == "grpc") return hosts_among(named).at(ids.front());
  if (kind == "openvino") return named.at(ids.front());
  if (kind != "cpu") return Device::parse(fmt::format("{}:{}", kind, ids.front()));
  const Device device(ids);
  const auto same = std::ranges::find(named, device.cpus(), &Device::cpus);
  return same != named.end() ? *same : device;
}

Pipeline with_devices(const PlacementTarget::Built& built, const CostTable& table, const Placement& placement,
                      const std::vector<Device>& named) {
  const std::vector<ReplicaIds> ids = assign_ids(table, placement);
  Pipeline pipeline = built.pipeline;
  for (std::size_t stage = 0; stage < built.group_of_stage.size(); ++stage) {
    const std::optional<std::size_t> group = built.group_of_stage[stage];
    if (!group) continue;
    std::vector<Device>& devices = pipeline.stages[stage].devices = {};
    for (const Placement::Replica& replica : placement.groups[*group])
      devices.push_back(device_with(table.pools[replica.pool].kind, ids[*group][devices.size()], named));
  }
  return pipeline;
}

std::string describe_stages(const PlacementTarget& target, const Placement& placement,
                            const Pipeline& pipeline) {
  const std::size_t groups = placement.groups.size();
  const std::size_t replicas = placement.groups.front().size();
  if (target.has_fixed_stages()) {
    if (groups == 1 && replicas > 1) return fmt::format("{} replicas of each stage", replicas);
    std::string text;
    for (const Stage& stage : pipeline.stages)
      text += (text.empty() ? "stages on " : ", ") + format_devices(stage.devices);
    return text;
  }
  const std::size_t stages = pipeline.stages.size();
  if (stages > 1) {
    return fmt::format("a pipeline of {} stages{}", stages,
                       groups < stages ? " on " + count_of(groups, "device") : "");
  }
  const std::vector<Device>& devices = pipeline.stages.front().devices;
  if (!std::ranges::all_of(devices, &Device::is_cpu)) return "the whole model on " + format_devices(devices);
  const std::size_t threads = devices.front().cpus().size();
  if (replicas == 1 && threads > 1) return fmt::format("one stage with {} threads", threads);
  return count_of(replicas, "replica") + " of the whole model" +
         (threads > 1 ? fmt::format(" with {} threads each", threads) : "");
}

}  // namespace

Trial time_under_load(Batcher& running, const Load& load) {
  const Profile profile = profile_closed_loop(running, load);
  Trial trial;
  trial.rate = profile.throughput;
  trial.bottleneck = profile.bottleneck().name;
  std::vector<double> ends;
  for (const StageProfile& stage : profile.stages) {
    double begin = 0;
    for (const std::size_t producer : profile.history.stages[ends.size()].producers)
      begin = std::max(begin, ends[producer]);
    ends.push_back(begin + ((stage.service_ms.median + stage.transfer_ms.median) / 1000));
    trial.least_seconds.push_back(stage.service_ms.min / 1000);
  }
  trial.latency = std::ranges::max(ends);
  return trial;
}

Trial run_trial(const PlacementTarget& target, const Pipeline& pipeline, double expected_latency) {
  constexpr double kLatenciesInTrial = 200;
  const Baseline& baseline = target.baseline();
  const auto running = launch(pipeline, kLoadQueueLimit);
  std::optional<Check> check;
  if (target.cutter() != nullptr) check = baseline.check(pipeline, *running, *target.cutter());
  Trial trial = time_under_load(
      *running, {arrange_inputs(pipeline.signature, baseline.sample().inputs),
                 duration_of(std::clamp(kLatenciesInTrial * expected_latency, 0.02, 1.0)), pipeline.batch});
  trial.check = check;
  return trial;
}

Candidate::Candidate(const PlacementTarget& target, CostTable costs, Placement chosen,
                     const std::vector<Device>& named)
    : table(std::move(costs)), placement(std::move(chosen)), built(target.build(placement)) {
  built.pipeline = with_devices(built, table, placement, named);
  target.baseline().pass_settings_to(built.pipeline);
  built.pipeline.states = target.baseline().pipeline().states;
  built.pipeline.batch = placement.batch(table);
  name = describe_stages(target, placement, built.pipeline);
  if (built.pipeline.batch > 1) name += fmt::format(" in batches of {}", built.pipeline.batch);
}

void Candidate::time(const PlacementTarget& target, bool mirrored) {
  log::info("timing {}", name);
  const Estimate expected = estimate(table, placement);
  CostTable reordered{.pools = table.pools};
  for (CostTable::Pool& pool : reordered.pools) {
    if (mirrored) std::ranges::reverse(pool.ids);
  }
  trial = run_trial(target, with_devices(built, reordered, placement, {}), expected.latency);
  was_mirrored = mirrored;
  std::vector<double> seconds(placement.groups.size());
  for (std::size_t stage = 0; stage < built.group_of_stage.size(); ++stage) {
    if (const auto group = built.group_of_stage[stage]) seconds[*group] += trial.least_seconds[stage];
  }
  for (CostTable::Pool& pool : table.pools) {
    for (CostTable::Timing& timing : pool.timings) {
      for (std::size_t node = 0; node < timing.times.size(); ++node) {
        const std::size_t group = placement.group_of(node);
        timing.times[node] *= std::max(seconds[group], 1e-9) / expected.groups[group].run_time;
      }
    }
  }
  log::debug("{} ran at {:.1f}/s; its stages took at least {::.3g} s", name, trial.rate, trial.least_seconds);
}

double Candidate::unevenness() const {
  const Estimate measured = estimate(table, placement);
  return measured.time_per_sample * static_cast<double>(placement.batch(table)) / measured.latency;
}

}  // namespace sluice
