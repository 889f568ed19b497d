#pragma once

#include "formats/onnx/split_graph.h"
#include "pipeline/pipeline.h"

namespace sluice {

using TypesByName = std::map<std::string, onnx::TypeProto>;

// Gives the types of the tensors that cross a cut, which only an engine can tell.
using TypeOracle = std::function<TypesByName(const std::vector<std::string>& tensors)>;

// Makes a model of each stage, and binds them. `stage_of` has an entry for each of the graph's nodes; those
// of copied nodes are ignored. Every stage needs a node, and no node may come before a stage that it reads.
Pipeline split_model(const SplitGraph& graph, const std::vector<std::size_t>& stage_of,
                     std::size_t stage_count, const TypeOracle& types_of);

}  // namespace sluice
