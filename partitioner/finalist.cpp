#include "partitioner/finalist.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "partitioner/dealing.h"

namespace sluice {
namespace {

Device device_with(const std::string& kind, const std::vector<int>& ids, const std::vector<Device>& named) {
  if (kind == "grpc") return hosts_among(named).at(ids.front());
  if (kind != "cpu") return Device::parse(fmt::format("{}:{}", kind, ids.front()));
  const Device device(ids);
  const auto same = std::ranges::find(named, device.cpus(), &Device::cpus);
  return same != named.end() ? *same : device;
}

Pipeline with_devices(const Subject::Built& built, const CostTable& table, const Placement& placement,
                      const std::vector<Device>& named) {
  const std::vector<SeatIds> ids = deal_ids(table, placement);
  Pipeline pipeline = built.pipeline;
  for (std::size_t stage = 0; stage < built.seat_of_stage.size(); ++stage) {
    const std::optional<std::size_t> seat = built.seat_of_stage[stage];
    if (!seat) continue;
    std::vector<Device>& devices = pipeline.stages[stage].devices = {};
    for (const Placement::Replica& replica : placement.seats[*seat])
      devices.push_back(device_with(table.pools[replica.pool].kind, ids[*seat][devices.size()], named));
  }
  return pipeline;
}

std::string describe_stages(const Subject& subject, const Placement& placement, const Pipeline& pipeline) {
  const std::size_t seats = placement.seats.size();
  const std::size_t replicas = placement.seats.front().size();
  if (subject.has_fixed_stages()) {
    if (seats == 1 && replicas > 1) return fmt::format("{} replicas of each stage", replicas);
    std::string text;
    for (const Stage& stage : pipeline.stages)
      text += (text.empty() ? "stages on " : ", ") + format_devices(stage.devices);
    return text;
  }
  const std::size_t stages = pipeline.stages.size();
  if (stages > 1) {
    return fmt::format("a pipeline of {} stages{}", stages,
                       seats < stages ? " on " + count_of(seats, "device") : "");
  }
  const std::vector<Device>& devices = pipeline.stages.front().devices;
  if (!std::ranges::all_of(devices, &Device::is_cpu)) return "the whole model on " + format_devices(devices);
  const std::size_t threads = devices.front().cpus().size();
  if (replicas == 1 && threads > 1) return fmt::format("one stage with {} threads", threads);
  return count_of(replicas, "replica") + " of the whole model" +
         (threads > 1 ? fmt::format(" with {} threads each", threads) : "");
}

}  // namespace

Finalist::Finalist(const Subject& subject, CostTable costs, Placement chosen,
                   const std::vector<Device>& named)
    : table(std::move(costs)), placement(std::move(chosen)), built(subject.build(placement)) {
  built.pipeline = with_devices(built, table, placement, named);
  subject.baseline().pass_settings_to(built.pipeline);
  built.pipeline.batch = placement.batch(table);
  name = describe_stages(subject, placement, built.pipeline);
  if (built.pipeline.batch > 1) name += fmt::format(" in batches of {}", built.pipeline.batch);
}

void Finalist::time(const Subject& subject, bool mirrored) {
  log::info("timing {}", name);
  const Estimate expected = estimate(table, placement);
  CostTable dealing{.pools = table.pools};
  for (CostTable::Pool& pool : dealing.pools) {
    if (mirrored) std::ranges::reverse(pool.ids);
  }
  trial = run_trial(subject, with_devices(built, dealing, placement, {}), expected.latency);
  was_mirrored = mirrored;
  std::vector<double> seconds(placement.seats.size());
  for (std::size_t stage = 0; stage < built.seat_of_stage.size(); ++stage) {
    if (const auto seat = built.seat_of_stage[stage]) seconds[*seat] += trial.least_seconds[stage];
  }
  for (CostTable::Pool& pool : table.pools) {
    for (CostTable::Timing& timing : pool.timings) {
      for (std::size_t node = 0; node < timing.times.size(); ++node) {
        const std::size_t seat = placement.seat_of(node);
        timing.times[node] *= std::max(seconds[seat], 1e-9) / expected.seats[seat].run_time;
      }
    }
  }
  log::debug("{} ran at {:.1f}/s; its stages took at least {::.3g} s", name, trial.rate, trial.least_seconds);
}

double Finalist::unevenness() const {
  const Estimate measured = estimate(table, placement);
  return measured.time_per_sample * static_cast<double>(placement.batch(table)) / measured.latency;
}

}  // namespace sluice
