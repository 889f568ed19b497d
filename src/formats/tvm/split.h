#pragma once

#include "formats/tvm/stage.h"
#include "pipeline/pipeline.h"

namespace sluice::tvm {

// A distinct name for each entry: its node's, with ":N" for a later output, and ".NODE" if that is taken.
std::vector<std::string> name_entries(const Graph& graph);

// `nodes_of` lists each stage's calls, in order. A stage reads no later one. Every input stays one.
Pipeline split_graph(const TvmStage& whole, const std::vector<std::vector<std::size_t>>& nodes_of);

}  // namespace sluice::tvm
