#include "engines/onnx/underflow.h"

#include <xmmintrin.h>

#include <algorithm>

#include "engines/onnx/graph.h"

namespace sluice {

bool may_flush_underflow(const onnx::GraphProto& graph) {
  const GraphIndex index(graph);
  const auto weighs_values = [&](const std::string& tensor) {
    const std::vector<int>& readers = index.consumers(tensor);
    return !readers.empty() && std::ranges::count(graph.output(), tensor, &onnx::ValueInfoProto::name) == 0 &&
           std::ranges::all_of(readers,
                               [&](int node) { return graph.node(node).op_type().ends_with("MatMul"); });
  };
  bool has_attention = false;
  bool needs_tiny_numbers = false;
  for (const onnx::NodeProto& outer : graph.node()) {
    for_each_nested_node(outer, [&](const onnx::NodeProto& node) {
      const std::string& type = node.op_type();
      if (type == "Softmax" && std::ranges::all_of(node.output(), weighs_values)) {
        has_attention = true;
      } else if (type == "Softmax" || type == "Exp" || type == "Log" || type == "Reciprocal") {
        needs_tiny_numbers = true;
      }
    });
  }
  return has_attention && !needs_tiny_numbers;
}

UnderflowFlush::UnderflowFlush(bool enabled)
    : changed_(enabled && _MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_OFF) {
  if (changed_) _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
}

UnderflowFlush::~UnderflowFlush() {
  if (changed_) _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
}

}  // namespace sluice
