#pragma once

#include "formats/onnx/graph.h"

namespace sluice {

// The dense initializers of a graph, and the tensors of its Constant nodes, by name. They point into it.
using Constants = std::unordered_map<std::string, const onnx::TensorProto*>;
Constants constants_of(const onnx::GraphProto& graph);

// Whether an FP32 tensor has a NaN, or a magnitude above `limit`.
bool any_beyond(const onnx::TensorProto& tensor, float limit);

// The elements of an FP32, INT32 or INT64 tensor that lies in the model itself. Nothing for any other.
std::optional<std::vector<double>> small_numbers_of(const onnx::TensorProto& tensor);

}  // namespace sluice
