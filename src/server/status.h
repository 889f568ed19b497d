#pragma once

#include "generation/generator.h"
#include "server/model_set.h"

namespace sluice {

// All that a daemon tells of itself.
struct ServerStatus {
  struct Server {
    std::optional<std::string> outage;
    Clock::duration uptime{};
    std::size_t bytes_in_flight = 0;
    std::uint64_t refused_connections = 0;
    std::uint64_t denied_requests = 0;
    std::uint64_t memory_bytes = 0;  // resident, with its workers
  };

  struct Model {
    ModelSet::Entry entry;
    std::optional<std::string> outage;
    ModelCounters counters;
    std::size_t waiting = 0;
    Sequences::Usage sequences;
    std::optional<GenerationCounters> generation;
    std::vector<StageCounters> stages;  // since its last loading or restart
    Runner::WorkerStatus worker;
    std::uint64_t worker_memory_bytes = 0;
  };

  Server server;
  std::vector<Model> models;
};

ServerStatus read_status(const std::vector<ModelSet::Entry>& entries, ServerStatus::Server server);

// The JSON that `sluice status` reads. It has totals, so that a reader chooses its own period.
std::string format_status(const ServerStatus& status);

// The metrics, in Prometheus's text format.
std::string format_metrics(const ServerStatus& status);

}  // namespace sluice
