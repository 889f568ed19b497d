#include "server/status.h"

#include "base/json.h"
#include "generation/completion.h"
#include "platform/machine.h"
#include "platform/process.h"
#include "profiler/report/documents.h"

namespace sluice {
namespace {

Json stage_status(const StageCounters& stage, const std::string& site) {
  return {{"name", stage.name},
          {"site", site},
          {"devices", device_names(stage.devices)},
          {"lost_devices", device_names(stage.lost_devices)},
          {"queue_depth", stage.queue_depth},
          {"runs", stage.runs},
          {"busy_seconds", seconds_of(stage.busy)},
          {"starved_seconds", seconds_of(stage.starved)},
          {"blocked_seconds", seconds_of(stage.blocked)}};
}

Json model_status(const ServerStatus::Model& model) {
  const ModelCounters& counters = model.counters;
  Json json{{"name", model.entry.title()},
            {"version", model.entry.version.number},
            {"ready", !model.outage},
            {"reason", model.outage.value_or("")},
            {"plan", model.entry.model ? model.entry.model->plan : ""},
            {"max_batch", model.entry.model ? model.entry.model->max_batch() : 0},
            {"loads", model.entry.loads},
            {"worker_pid", model.worker.pid != 0 ? Json(model.worker.pid) : Json()},
            {"worker_restarts", model.worker.restarts},
            {"worker_memory_bytes", model.worker_memory_bytes},
            {"queue_depth", model.waiting},
            {"sequences", model.sequences.count},
            {"state_bytes", model.sequences.bytes},
            {"latency_seconds", counters.latency_seconds.sum},
            {"batches", counters.batch_rows.count()},
            {"batch_rows", counters.batch_rows.sum},
            {"stages", Json::array()}};
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i)
    json["requests"][kOutcomeNames[i]] = counters.requests[i].count;
  if (model.generation) json["generation"] = generation_json(*model.generation);
  for (const StageCounters& stage : model.stages)
    json["stages"].push_back(stage_status(stage, model.entry.loaded().sites.at(json["stages"].size())));
  return json;
}

}  // namespace

ServerStatus read_status(const std::vector<ModelSet::Entry>& entries, ServerStatus::Server server) {
  ServerStatus status{std::move(server)};
  status.server.memory_bytes = resident_memory_bytes();
  for (const ModelSet::Entry& entry : entries) {
    ServerStatus::Model& model = status.models.emplace_back(entry, entry.outage(), entry.statistics->read());
    if (!entry.model) continue;
    model.waiting = entry.model->batcher->waiting();
    model.sequences = entry.model->batcher->sequence_usage();
    if (entry.model->language) {
      const GenerationCounters& counters =
          model.generation.emplace(entry.model->language->generator.counters());
      model.waiting = counters.waiting;
      model.sequences = {counters.running, counters.cache_bytes};
    }
    model.stages = entry.model->runner().counters();
    model.worker = entry.model->runner().worker();
    if (model.worker.pid == 0) continue;
    const std::string worker = std::to_string(model.worker.pid);
    model.worker_memory_bytes = resident_memory_bytes(worker);
    for (const std::string& child : descendants_of(worker))
      model.worker_memory_bytes += resident_memory_bytes(child);
    status.server.memory_bytes += model.worker_memory_bytes;
  }
  return status;
}

std::string format_status(const ServerStatus& status) {
  Json json{{"version", SLUICE_VERSION},
            {"ready", !status.server.outage},
            {"reason", status.server.outage.value_or("")},
            {"uptime_seconds", seconds_of(status.server.uptime)},
            {"memory_bytes", status.server.memory_bytes},
            {"bytes_in_flight", status.server.bytes_in_flight},
            {"models", Json::array()}};
  for (const ServerStatus::Model& model : status.models) json["models"].push_back(model_status(model));
  return dump(json);
}

}  // namespace sluice
