#pragma once

#include "partitioner/search/search.h"
#include "partitioner/trial.h"

namespace sluice {

// One arrangement, built and perhaps timed.
struct Finalist {
  // `named` are the user's devices, which keep their names.
  Finalist(const Subject& subject, CostTable costs, Placement chosen, const std::vector<Device>& named);

  // Runs a trial, and scales each seat's nodes in the table to the time that they took. A mirrored trial
  // deals each pool's devices from the other end.
  void time(const Subject& subject, bool mirrored);

  // The slowest seat's time as a share of all seats' work, by the table. It does not depend on how fast the
  // machine was during the trial.
  double unevenness() const;

  CostTable table;
  Placement placement;
  Subject::Built built;
  std::string name;  // "2 replicas of the whole model"
  Trial trial;
  bool was_mirrored = false;
};

}  // namespace sluice
