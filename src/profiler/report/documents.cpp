#include "profiler/report/documents.h"

#include <algorithm>

namespace sluice {
namespace {

constexpr std::size_t kDrawnRequests = 24;

Json stage_json(const StageProfile& stage, const History& history, const History::Stage& own) {
  Json reads = Json::array();
  if (own.reads_request) reads.push_back("input");
  for (const std::size_t producer : own.producers) reads.push_back(history.stages[producer].name);
  return {{"name", stage.name},
          {"devices", device_names(stage.devices)},
          {"rate", stage.rate},
          {"capacity", stage.capacity},
          {"service_ms", to_json(stage.service_ms)},
          {"queue_ms", to_json(stage.queue_ms)},
          {"transfer_ms", to_json(stage.transfer_ms)},
          {"busy", stage.busy},
          {"idle", 1 - stage.busy},
          {"starved", stage.starved},
          {"blocked", stage.blocked},
          {"queue_depth", stage.queue_depth},
          {"bytes_in", stage.bytes_in},
          {"bytes_out", stage.bytes_out},
          {"weight_bytes", stage.weight_bytes},
          {"memory_bytes", stage.weight_bytes + stage.working_bytes},
          {"reads", std::move(reads)},
          {"answers", own.answers}};
}

}  // namespace

Json to_json(const Summary& summary) {
  return {{"mean", summary.mean}, {"median", summary.median}, {"min", summary.min},
          {"max", summary.max},   {"std", summary.deviation}, {"p99", summary.p99}};
}

Json load_json(const Profile& profile) {
  Json json{{"throughput", profile.throughput},
            {"latency_ms", to_json(profile.latency_ms)},
            {"requests", profile.requests}};
  if (profile.concurrency > 0) json["concurrency"] = profile.concurrency;
  if (profile.offered_rate > 0)
    json.update({{"offered_rate", profile.offered_rate}, {"unfinished", profile.unfinished}});
  return json;
}

Json profile_json(const Profile& profile) {
  Json json = load_json(profile);
  json.update(
      {{"batch", profile.batch}, {"bottleneck", profile.bottleneck().name}, {"advice", advise(profile)}});
  for (std::size_t i = 0; i < profile.stages.size(); ++i)
    json["stages"].push_back(stage_json(profile.stages[i], profile.history, profile.history.stages[i]));
  return json;
}

Json generation_json(const GenerationCounters& counters) {
  const auto in_milliseconds = [](const std::deque<double>& seconds) {
    Samples samples;
    for (const double each : seconds) samples.add(1000 * each);
    return to_json(samples.summary());
  };
  return {{"sequences", counters.running},
          {"waiting", counters.waiting},
          {"prompt_tokens", counters.prompt_tokens},
          {"generated_tokens", counters.generated_tokens},
          {"rebuilds", counters.rebuilds},
          {"cache_bytes", counters.cache_bytes},
          {"max_cache_bytes", counters.max_cache_bytes},
          {"first_token_ms", in_milliseconds(counters.latest_first_token_seconds)},
          {"between_tokens_ms", in_milliseconds(counters.latest_between_tokens_seconds)}};
}

Json timeline_json(const History& history) {
  std::uint64_t entered = 0;
  std::size_t widest = 1;
  for (const History::Stage& stage : history.stages) {
    widest = std::max(widest, stage.replicas.size());
    for (const History::Replica& replica : stage.replicas) {
      if (!replica.runs.empty()) entered = std::max(entered, replica.runs.back().request + 1);
    }
  }
  const std::uint64_t first = entered - std::min<std::uint64_t>(entered, kDrawnRequests * widest);
  Json lanes = Json::array();
  for (const History::Stage& stage : history.stages) {
    for (const History::Replica& replica : stage.replicas) {
      Json runs = Json::array();
      for (const Run& run : replica.runs) {
        if (run.request < first) continue;
        runs.push_back({run.request, milliseconds_of(run.began - history.taken),
                        milliseconds_of(run.ended - history.taken)});
      }
      lanes.push_back({{"stage", stage.name}, {"device", replica.device.name()}, {"runs", std::move(runs)}});
    }
  }
  return lanes;
}

}  // namespace sluice
