#pragma once

#include "partitioner/subject.h"

namespace sluice {

// What a pipeline did with all of its stages running.
struct Trial {
  double rate = 0;
  double latency = 0;                 // the stages' median times along the longest path, in seconds
  std::vector<double> least_seconds;  // by stage; the steadiest figure on a machine that others use too
  std::string bottleneck;
  std::optional<Check> check;
};

// Loads it, checks it if it was cut, and keeps it full for 200 times its expected latency, or a second at
// most.
Trial run_trial(const Subject& subject, const Pipeline& pipeline, double expected_latency);

}  // namespace sluice
