#pragma once

#include "partitioner/cost_graph.h"
#include "profiler/sample.h"
#include "runtime/source.h"

namespace sluice {

struct PartitionOptions {
  std::vector<Device> devices;  // none means every usable core
  std::optional<std::size_t> stages;
  std::vector<std::string> cuts;
  SampleHints sample;

  bool asks_for_cuts() const { return stages.value_or(1) > 1 || !cuts.empty(); }
};

// The outcome of running the stages and the uncut model on one sample.
struct Check {
  double largest_difference = 0;
  std::vector<std::string> random_outputs;  // only their types and ranks were compared
};

struct Plan {
  Pipeline pipeline;  // every stage has a device
  std::string reason;
  std::optional<double> predicted_rate;  // requests a second
  std::optional<Check> check;
};

// For a lone model: measures it, cuts it as the options say or else into the fastest arrangement, and checks
// the result against the uncut model. A pipeline keeps its stages, and is only placed.
Plan partition(const Source& source, const PartitionOptions& options);

// Like partition, but measures and checks only if the options ask for cuts. A whole model gets replicas.
Plan arrange(const Source& source, const PartitionOptions& options);

// Like partition, but a model that need not be cut runs whole if it cannot be measured.
Plan plan_for_serving(const Source& source, const PartitionOptions& options);

// The node times of a lone model.
CostGraph measure_model(const Source& source, const PartitionOptions& options);

}  // namespace sluice
