#pragma once

#include "partitioner/cost_graph.h"

namespace sluice {

struct Split {
  Assignment assignment;
  double seconds_per_request = 0;  // of the slowest stage
};

// What each side of a cut pays to pass its tensors from one core to another.
double hand_off_seconds(const Boundary& boundary);

// Cuts the graph's order into one non-empty run for each of `cores`, which holds how many cores each stage
// has to itself. Of all such splits it finds one whose slowest stage is fastest. It cuts through a fusion
// only if there are too few other places. The graph needs a node for each stage.
Split balance(const CostGraph& graph, const std::vector<double>& cores);

}  // namespace sluice
