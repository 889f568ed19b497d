#pragma once

#include "scheduler/history.h"

namespace sluice {

struct NamedHistory {
  std::string name;
  History history;
};

// In the Trace Event format, which Perfetto opens: a process for each model, a thread for each replica, and a
// flow through each request's runs. Only the latest whole requests are kept, up to `most_runs` in all.
std::string format_trace(const std::vector<NamedHistory>& models, std::size_t most_runs);

}  // namespace sluice
