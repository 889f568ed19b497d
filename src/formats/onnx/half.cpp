#include "formats/onnx/half.h"

#include <fmt/format.h>

#include "formats/onnx/constants.h"

namespace sluice {
namespace {

constexpr float kLargestHalf = 65504;

bool is_plain_product(const onnx::NodeProto& node) {
  static const NameSet ops{"Conv", "ConvTranspose", "Gemm", "MatMul"};
  return ops.contains(node.op_type());
}

// How many of the node's first inputs have the type of its result. 0 if it is to stay in FP32: sums over an
// axis, powers and the like overflow FP16 too easily.
int inputs_to_convert(const onnx::NodeProto& node) {
  static const NameSet all{"Add", "BatchNormalization", "Clip", "Concat",
                           "Div", "LayerNormalization", "Mul",  "Sub"};
  static const NameSet first{"AveragePool", "Erf",       "Flatten",   "Gelu",    "GlobalAveragePool",
                             "HardSigmoid", "Identity",  "LeakyRelu", "MaxPool", "Relu",
                             "Reshape",     "Sigmoid",   "Slice",     "Softmax", "Squeeze",
                             "Tanh",        "Transpose", "Unsqueeze"};
  if (!node.domain().empty() || node.output_size() != 1) return 0;
  if (is_plain_product(node) || all.contains(node.op_type())) return node.input_size();
  return first.contains(node.op_type()) ? std::min(1, node.input_size()) : 0;
}

class HalfConverter {
 public:
  explicit HalfConverter(const onnx::GraphProto& graph) : constants_(constants_of(graph)) {}

  // A converted node's result keeps its name too, through a Cast that is removed if nothing reads it.
  void add(onnx::NodeProto node) {
    const int count = inputs_to_convert(node);
    if (!should_convert(node, count)) {
      *nodes.Add() = std::move(node);
      return;
    }
    for (int i = 0; i < count; ++i) {
      if (node.input(i).empty()) continue;
      const std::string name = node.input(i);
      if (!computed_.contains(name) && cast_.insert(name).second)
        add_cast(name, half_name(name), onnx::TensorProto::FLOAT16);
      node.set_input(i, half_name(name));
    }
    const std::string result = *computed_.insert(node.output(0)).first;
    node.set_output(0, half_name(result));
    *nodes.Add() = std::move(node);
    add_cast(half_name(result), result, onnx::TensorProto::FLOAT);
  }

  google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;

 private:
  static std::string half_name(const std::string& name) { return fmt::format("sluice_fp16_of_{}", name); }

  bool should_convert(const onnx::NodeProto& node, int count) const {
    bool has_half = false;
    bool has_weight = false;
    bool has_other = false;
    for (int i = 0; i < count; ++i) {
      const auto constant = constants_.find(node.input(i));
      if (constant == constants_.end()) {
        has_half |= computed_.contains(node.input(i));
        has_other |= !computed_.contains(node.input(i)) && !node.input(i).empty();
      } else if (constant->second->data_type() != onnx::TensorProto::FLOAT ||
                 any_beyond(*constant->second, kLargestHalf)) {
        return false;
      } else {
        has_weight = true;
      }
    }
    return is_plain_product(node) ? has_half || has_weight : has_half && !has_other;
  }

  void add_cast(const std::string& from, const std::string& to, int type) {
    onnx::NodeProto& cast = *nodes.Add();
    cast.set_op_type("Cast");
    cast.add_input(from);
    cast.add_output(to);
    onnx::AttributeProto& attribute = *cast.add_attribute();
    attribute.set_name("to");
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(type);
  }

  const Constants constants_;
  NameSet computed_;  // in FP16
  NameSet cast_;      // to FP16
};

}  // namespace

void convert_to_fp16(OnnxModel& model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  HalfConverter converter(graph);
  for (const onnx::NodeProto& node : graph.node()) converter.add(node);
  graph.mutable_node()->Swap(&converter.nodes);
  remove_dead_nodes(graph);
}

}  // namespace sluice
