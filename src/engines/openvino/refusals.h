#pragma once

#include "formats/onnx/split_graph.h"

// Which nodes OpenVINO computes as ONNX Runtime does. In silence it narrows INT64 and FP64, answers a bad
// index with zeros, and turns NaN into numbers. So it gets only FP32 arithmetic that makes no NaN of ordinary
// numbers, and the small integers that follow from shapes.
namespace sluice::openvino {

// For each node, why OpenVINO must not compute it, or else an empty string. The graph copies its shapes.
std::vector<std::string> find_refusals(const SplitGraph& graph);

// Whether the input is only added to what a Softmax reads. Masks hold huge numbers, which do no harm there.
bool is_mask(const GraphIndex& index, const std::string& input);

}  // namespace sluice::openvino
