#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "engines/onnxruntime/cuda/provider.h"
#include "engines/onnxruntime/infer_types.h"
#include "formats/onnx/graph.h"

namespace sluice {
namespace {

bool is_half(std::int64_t element_type) {
  return element_type == onnx::TensorProto::FLOAT16 || element_type == onnx::TensorProto::BFLOAT16;
}

// A quick test that spares most models the inference of types.
bool has_halves(const OnnxModel& model) {
  onnx::ModelProto proto = model.proto;
  bool found = std::ranges::any_of(proto.graph().input(), [](const onnx::ValueInfoProto& input) {
    return is_half(input.type().tensor_type().elem_type());
  });
  for_each_tensor(proto, [&](const onnx::TensorProto& tensor, bool /*movable*/) {
    found |= is_half(tensor.data_type());
  });
  return found || std::ranges::any_of(proto.graph().node(), [](const onnx::NodeProto& node) {
           const onnx::AttributeProto* to = node.op_type() == "Cast" ? find_attribute(node, "to") : nullptr;
           return to != nullptr && is_half(to->i());
         });
}

// A product inside a body or a function, whose type inference does not tell.
const onnx::NodeProto* find_hidden_product(const onnx::ModelProto& model) {
  const onnx::NodeProto* found = nullptr;
  const auto look = [&](const onnx::NodeProto& node) { found = multiplies_matrices(node) ? &node : found; };
  for (const onnx::NodeProto& outer : model.graph().node()) {
    if (!multiplies_matrices(outer)) for_each_nested_node(outer, look);
  }
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const onnx::NodeProto& node : function.node()) for_each_nested_node(node, look);
  }
  return found;
}

}  // namespace

bool may_use_tensor_cores(const OnnxModel& model, Precision precision) {
  if (precision == Precision::kTf32 || precision == Precision::kFp16) return true;
  if (!has_convolution(model.proto.graph()) || !has_halves(model)) return false;

  std::vector<const onnx::NodeProto*> products;
  std::vector<std::string> factors;
  for (const onnx::NodeProto& node : model.proto.graph().node()) {
    if (!multiplies_matrices(node) || node.input().empty()) continue;
    products.push_back(&node);
    factors.push_back(node.input(0));
  }
  TypesByName types;
  try {
    types = infer_types(model, factors);
  } catch (const Error& error) {  // the model has operators that only the GPU can run
    log::debug("taking every product to be FP32: {}", error.what());
  }
  const onnx::NodeProto* exact = find_hidden_product(model.proto);
  bool wanted = false;
  for (const onnx::NodeProto* node : products) {
    const int type = types[node->input(0)].tensor_type().elem_type();
    if (type == onnx::TensorProto::FLOAT || type == onnx::TensorProto::UNDEFINED) exact = node;
    wanted |= is_half(type) && is_convolution(*node);
  }
  if (wanted && exact != nullptr) {
    log::warning(
        "a stage's FP16 convolutions get no tensor cores, since its {} may be FP32 and would be rounded too; "
        "set `precision: tf32` to allow that",
        printable(exact->op_type()));
  }
  return wanted && exact == nullptr;
}

}  // namespace sluice
