#include <algorithm>

#include "formats/onnx/split_graph.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

bool takes_steps(const onnx::NodeProto& node) {
  static const NameSet ops{"ArgMax",
                           "ArgMin",
                           "CastLike",
                           "Ceil",
                           "Equal",
                           "Floor",
                           "Greater",
                           "GreaterOrEqual",
                           "Hardmax",
                           "Less",
                           "LessOrEqual",
                           "Mod",
                           "NonMaxSuppression",
                           "NonZero",
                           "Round",
                           "Sign",
                           "ThresholdedRelu",
                           "TopK",
                           "Unique"};
  const std::string& op = node.op_type();
  if (const onnx::AttributeProto* to = op == "Cast" ? find_attribute(node, "to") : nullptr)
    return !is_floating(data_type_of(static_cast<int>(to->i())));
  if (op == "MaxPool") return node.output_size() > 1;
  return ops.contains(op) || op.find("Quantize") != std::string::npos || op.starts_with("QLinear") ||
         op.ends_with("MoE");
}

}  // namespace

std::set<std::string> SplitGraph::discontinuous_outputs() const {
  // A call of a local function counts as all of the model's functions together.
  const auto does = [&](const onnx::NodeProto& outer, bool (*holds)(const onnx::NodeProto&)) {
    const auto inside = [&](const onnx::FunctionProto& function) {
      return std::ranges::any_of(function.node(),
                                 [&](const onnx::NodeProto& node) { return any_nested(node, holds); });
    };
    return any_nested(outer, [&](const onnx::NodeProto& node) {
      const bool is_call =
          std::ranges::count(model_.proto.functions(), node.op_type(), &onnx::FunctionProto::name) > 0;
      return is_call ? std::ranges::any_of(model_.proto.functions(), inside) : holds(node);
    });
  };

  // Masks and shapes are exact on any device, so comparing those is no discontinuity.
  NameSet rounded;
  NameSet discontinuous;
  for (const TensorSpec& input : signature_of(model_.proto).inputs) {
    if (is_floating(input.type)) rounded.insert(input.name);
  }
  for (const int position : index_.live_nodes()) {
    const onnx::NodeProto& node = index_.graph().node(position);
    const auto reads_any = [&](const NameSet& names) {
      return std::ranges::any_of(index_.reads(position),
                                 [&](const std::string& name) { return names.contains(name); });
    };
    const bool reads_values = node.op_type() != "Shape" && node.op_type() != "Size";
    const bool rounds = (reads_values && reads_any(rounded)) || does(node, multiplies_matrices);
    if (reads_any(discontinuous) || (rounds && does(node, takes_steps)))
      discontinuous.insert(node.output().begin(), node.output().end());
    if (rounds) rounded.insert(node.output().begin(), node.output().end());
  }

  std::set<std::string> outputs;
  for (const onnx::ValueInfoProto& output : index_.graph().output()) {
    if (discontinuous.contains(output.name())) outputs.insert(output.name());
  }
  return outputs;
}

}  // namespace sluice
