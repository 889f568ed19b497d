#pragma once

#include "server/model_set.h"

namespace sluice {

// All that a daemon tells of itself.
struct Snapshot {
  struct Server {
    std::optional<std::string> trouble;
    Clock::duration uptime{};
    std::size_t bytes_in_flight = 0;
    std::uint64_t refused_connections = 0;
    std::uint64_t denied_requests = 0;
  };

  struct Model {
    ModelSet::Entry entry;
    std::optional<std::string> trouble;
    ModelCounters counters;
    std::size_t waiting = 0;
    std::vector<StageCounters> stages;  // since its last loading
  };

  Server server;
  std::vector<Model> models;
};

Snapshot take_snapshot(const std::vector<ModelSet::Entry>& entries, Snapshot::Server server);

// The JSON that `sluice status` reads. It has totals, so that a reader chooses its own period.
std::string format_status(const Snapshot& snapshot);

}  // namespace sluice
