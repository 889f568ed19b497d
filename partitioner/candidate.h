#pragma once

#include "partitioner/placement_target.h"
#include "profiler/load.h"

namespace sluice {

// What a pipeline did with all of its stages running.
struct Trial {
  double rate = 0;
  double latency = 0;                 // the stages' median times along the longest path, in seconds
  std::vector<double> least_seconds;  // by stage; the steadiest figure on a machine that others use too
  std::string bottleneck;
  std::optional<Check> check;
};

Trial time_under_load(Batcher& running, const Load& load);

// Loads the pipeline, checks it if it was cut, and keeps it full for 200 expected latencies, at most 1 s.
Trial run_trial(const PlacementTarget& target, const Pipeline& pipeline, double expected_latency);

// One arrangement, built and perhaps timed.
struct Candidate {
  // `named` are the user's devices, which keep their names.
  Candidate(const PlacementTarget& target, CostTable costs, Placement chosen,
            const std::vector<Device>& named);

  // Runs a trial, and scales the table's node times to what each replica group really took. A mirrored trial
  // assigns each pool's devices from the other end.
  void time(const PlacementTarget& target, bool mirrored);

  // The slowest replica group's share of all the work. It is independent of the machine's speed in the trial.
  double unevenness() const;

  CostTable table;
  Placement placement;
  PlacementTarget::Built built;
  std::string name;  // "2 replicas of the whole model"
  Trial trial;
  bool was_mirrored = false;
};

}  // namespace sluice
