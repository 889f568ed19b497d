#pragma once

#include "partitioner/onnx/split_graph.h"
#include "pipeline/pipeline.h"

namespace sluice {

// Makes a model of each stage, and binds them. `stage_of` has an entry for each of the graph's nodes; those
// of copied nodes are ignored. Every stage needs a node, and no node may come before a stage that it reads.
Pipeline split_model(const SplitGraph& graph, const std::vector<std::size_t>& stage_of,
                     std::size_t stage_count, const std::vector<NamedTensor>& sample);

}  // namespace sluice
