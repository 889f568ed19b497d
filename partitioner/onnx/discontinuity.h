#pragma once

#include <set>
#include <string>

#include "engines/onnx/graph.h"

namespace sluice {

// The outputs that depend on a computed float having been quantised, ranked, compared or made an integer. A
// difference in that float's last bit can change them by any amount.
std::set<std::string> find_discontinuous_outputs(const onnx::ModelProto& model, const GraphIndex& index);

}  // namespace sluice
