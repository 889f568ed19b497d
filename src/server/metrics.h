#pragma once

#include "server/status.h"

namespace sluice {

// In Prometheus's text format.
std::string format_metrics(const Snapshot& snapshot);

}  // namespace sluice
