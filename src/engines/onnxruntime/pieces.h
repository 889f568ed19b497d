#pragma once

#include "engines/engine.h"
#include "formats/onnx/split.h"

// Running a model that is too large to load whole, as consecutive pieces of which one is loaded at a time.
namespace sluice {

// Each piece has at most `most_bytes` of weights, unless one node has more. Without `types_of`, the tensors
// between pieces are declared with no shape.
Pipeline divide_by_weights(const OnnxModel& model, std::uint64_t most_bytes, const TypeOracle& types_of = {});

// Loads the pieces anew for each run, and leaves that out of the run's time. It is for trials.
std::unique_ptr<Executor> make_piecewise_executor(const OnnxModel& model, const ExecutorRequest& request,
                                                  const Device& cpus);

// By node. A weight with several readers counts for each, since each reader's stage gets a copy.
std::vector<double> weight_bytes_by_node(const GraphIndex& index);

}  // namespace sluice
