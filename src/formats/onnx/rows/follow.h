#pragma once

#include <onnx/onnx_pb.h>

#include <unordered_map>

#include "pipeline/symbolic.h"

namespace sluice {

using SymbolicTensors = std::unordered_map<std::string, SymbolicTensor>;

// Works out every tensor of the main graph from its inputs. What the model declares of them is ignored, since
// nothing enforces it. An input that is not given has its default.
SymbolicTensors follow_rows(const onnx::ModelProto& model, SymbolicTensors inputs, Symbols& symbols);

}  // namespace sluice
