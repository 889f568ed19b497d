#pragma once

#include "engines/model_parts.h"
#include "formats/onnx/split_graph.h"

namespace sluice {

// As `assign_parts` divides the graph.
std::unique_ptr<ModelParts> divide_onnx(std::unique_ptr<SplitGraph> graph,
                                        const std::vector<std::string>& refusals, std::size_t wanted);

}  // namespace sluice
