#include "server/status.h"

#include "core/json.h"
#include "core/machine.h"

namespace sluice {
namespace {

Json stage_status(const StageCounters& stage) {
  return {{"name", stage.name},
          {"devices", devices_json(stage.devices)},
          {"lost_devices", devices_json(stage.lost_devices)},
          {"queue_depth", stage.queue_depth},
          {"runs", stage.runs},
          {"busy_seconds", seconds_of(stage.busy)},
          {"starved_seconds", seconds_of(stage.starved)},
          {"blocked_seconds", seconds_of(stage.blocked)}};
}

Json model_status(const Snapshot::Model& model) {
  const ModelCounters& counters = model.counters;
  Json json{{"name", model.entry.name},
            {"ready", !model.trouble},
            {"reason", model.trouble.value_or("")},
            {"plan", model.entry.model ? model.entry.model->plan : ""},
            {"max_batch", model.entry.model ? model.entry.model->max_batch() : 0},
            {"loads", model.entry.loads},
            {"queue_depth", model.waiting},
            {"latency_seconds", counters.latency_seconds.sum},
            {"batches", counters.batch_rows.count()},
            {"batch_rows", counters.batch_rows.sum},
            {"stages", Json::array()}};
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i)
    json["requests"][kOutcomeNames[i]] = counters.requests[i].count;
  for (const StageCounters& stage : model.stages) json["stages"].push_back(stage_status(stage));
  return json;
}

}  // namespace

Snapshot take_snapshot(const std::vector<ModelSet::Entry>& entries, Snapshot::Server server) {
  Snapshot snapshot{std::move(server)};
  for (const ModelSet::Entry& entry : entries) {
    Snapshot::Model& model = snapshot.models.emplace_back(entry, entry.trouble(), entry.statistics->read());
    if (!entry.model) continue;
    model.waiting = entry.model->entrance->waiting();
    model.stages = entry.model->entrance->scheduler().counters();
  }
  return snapshot;
}

std::string format_status(const Snapshot& snapshot) {
  Json json{{"version", SLUICE_VERSION},
            {"ready", !snapshot.server.trouble},
            {"reason", snapshot.server.trouble.value_or("")},
            {"uptime_seconds", seconds_of(snapshot.server.uptime)},
            {"memory_bytes", resident_memory_bytes()},
            {"bytes_in_flight", snapshot.server.bytes_in_flight},
            {"models", Json::array()}};
  for (const Snapshot::Model& model : snapshot.models) json["models"].push_back(model_status(model));
  return dump(json);
}

}  // namespace sluice
