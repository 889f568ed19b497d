#include "profiler/report/profile.h"

#include <algorithm>
#include <map>

namespace sluice {
namespace {

struct Window {
  Clock::time_point begin;
  Clock::time_point end;

  double seconds() const { return std::max(seconds_of(end - begin), 1e-9); }
  bool holds(Clock::time_point time) const { return time > begin && time <= end; }
  double share_of(Clock::time_point from, Clock::time_point to) const {
    return std::max(0.0, seconds_of(std::min(to, end) - std::max(from, begin))) / seconds();
  }
};

Window remembered_part(const History& history, Window window) {
  for (const History::Stage& stage : history.stages) {
    for (const History::Replica& replica : stage.replicas)
      window.begin = std::max(window.begin, replica.complete_since);
  }
  if (window.begin >= window.end) window.end = history.taken;
  return window;
}

void add_shares(const History::Replica& replica, const Window& window, double weight, StageProfile& stage) {
  const std::vector<Run>& runs = replica.runs;
  stage.busy += weight * window.share_of(std::min(replica.running_since, window.end), window.end);
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const Clock::time_point next = i + 1 < runs.size() ? runs[i + 1].began : replica.running_since;
    stage.busy += weight * window.share_of(runs[i].began, runs[i].ended);
    if (runs[i].then_blocked) stage.blocked += weight * window.share_of(runs[i].ended, next);
    stage.queue_depth += window.share_of(runs[i].queued, runs[i].began);
  }
}

StageProfile profile_stage(const History::Stage& history, const Window& window, double batch) {
  StageProfile stage{
      .name = history.name, .weight_bytes = history.weight_bytes, .working_bytes = history.working_bytes};
  const auto replicas = static_cast<double>(history.replicas.size());
  std::vector<const Run*> runs;
  std::vector<const Run*> last_runs;
  for (const History::Replica& replica : history.replicas) {
    stage.devices.push_back(replica.device);
    add_shares(replica, window, 1 / replicas, stage);
    for (const Run& run : replica.runs) {
      if (window.holds(run.ended)) runs.push_back(&run);
    }
    if (!replica.runs.empty()) last_runs.push_back(&replica.runs.back());
  }
  stage.starved = std::max(0.0, 1 - stage.busy - stage.blocked);
  stage.rate = batch * static_cast<double>(runs.size()) / window.seconds();

  if (runs.empty()) runs = last_runs;
  Samples service;
  Samples waits;
  Samples transfers;
  for (const Run* run : runs) {
    service.add(milliseconds_of(run->ended - run->began));
    waits.add(milliseconds_of(run->began - run->queued));
    transfers.add(milliseconds_of(run->transfer));
    stage.bytes_in += static_cast<double>(run->bytes_in);
    stage.bytes_out += static_cast<double>(run->bytes_out);
  }
  stage.service_ms = service.summary();
  stage.queue_ms = waits.summary();
  stage.transfer_ms = transfers.summary();
  if (runs.empty()) return stage;
  stage.bytes_in /= static_cast<double>(runs.size());
  stage.bytes_out /= static_cast<double>(runs.size());
  stage.capacity = 1000 * batch * replicas / std::max(stage.service_ms.mean, 1e-6);
  if (stage.transfer_ms.mean > 0) {
    const double round_trip = stage.service_ms.mean + stage.transfer_ms.mean;
    stage.capacity =
        std::min(stage.capacity, 1000 * batch * static_cast<double>(history.most_at_once) / round_trip);
  }
  return stage;
}

}  // namespace

const StageProfile& Profile::bottleneck() const {
  return *std::ranges::min_element(stages, {}, &StageProfile::capacity);
}

std::vector<StageProfile> profile_stages(const History& history, Clock::time_point begin,
                                         Clock::time_point end, std::size_t batch) {
  const Window window = remembered_part(history, {begin, end});
  std::vector<StageProfile> stages;
  for (const History::Stage& stage : history.stages)
    stages.push_back(profile_stage(stage, window, static_cast<double>(batch)));
  return stages;
}

Profile recent_profile(History history, Clock::duration span) {
  struct Journey {
    std::size_t stages = 0;
    Clock::time_point began = kNever;
    Clock::time_point ended;
  };
  std::map<std::uint64_t, Journey> journeys;
  for (const History::Stage& stage : history.stages) {
    for (const History::Replica& replica : stage.replicas) {
      for (const Run& run : replica.runs) {
        Journey& journey = journeys[run.request];
        journey = {journey.stages + 1, std::min(journey.began, run.queued),
                   std::max(journey.ended, run.ended)};
      }
    }
  }
  const Window window = remembered_part(history, {history.taken - span, history.taken});
  Samples latencies;
  for (const auto& [request, journey] : journeys) {
    if (journey.stages == history.stages.size() && window.holds(journey.ended))
      latencies.add(milliseconds_of(journey.ended - journey.began));
  }
  return {.requests = latencies.count(),
          .throughput = static_cast<double>(latencies.count()) / window.seconds(),
          .latency_ms = latencies.summary(),
          .stages = profile_stages(history, window.begin, window.end, 1),
          .history = std::move(history)};
}

}  // namespace sluice
