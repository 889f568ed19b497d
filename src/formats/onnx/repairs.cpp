#include "formats/onnx/repairs.h"

#include "formats/onnx/graph.h"

namespace sluice {

void remove_repeated_constants(onnx::GraphProto& graph) {
  const auto is_constant = [](const onnx::NodeProto& node) {
    return node.op_type() == "Constant" && node.output_size() == 1;
  };
  for_each_graph(graph, [&](onnx::GraphProto& nested) {
    std::unordered_map<std::string, int> copies;
    for (const onnx::TensorProto& tensor : nested.initializer()) ++copies[tensor.name()];
    for (const onnx::NodeProto& node : nested.node()) {
      if (is_constant(node)) ++copies[node.output(0)];
    }
    erase_from(*nested.mutable_initializer(),
               [&](const auto& tensor) { return --copies[tensor.name()] > 0; });
    erase_from(*nested.mutable_node(),
               [&](const auto& node) { return is_constant(node) && --copies[node.output(0)] > 0; });
  });
}

void use_builtin_locale(onnx::GraphProto& graph) {
  for_each_graph(graph, [](onnx::GraphProto& nested) {
    for (onnx::NodeProto& node : *nested.mutable_node()) {
      if (node.op_type() != "StringNormalizer") continue;
      erase_from(*node.mutable_attribute(), [](const onnx::AttributeProto& attribute) {
        return attribute.name() == "locale" && attribute.s() == "en_US.UTF-8";
      });
      if (find_attribute(node, "locale") != nullptr) continue;
      onnx::AttributeProto& locale = *node.add_attribute();
      locale.set_name("locale");
      locale.set_type(onnx::AttributeProto::STRING);
      locale.set_s("C.UTF-8");
    }
  });
}

bool bypass_zip_maps(onnx::GraphProto& graph) {
  const GraphIndex index(graph);
  std::vector<std::pair<onnx::NodeProto*, onnx::ValueInfoProto*>> found;
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    const int producer = index.producer(output.name());
    if (producer != GraphIndex::kNoNode && graph.node(producer).op_type() == "ZipMap" &&
        index.consumers(output.name()).empty())
      found.emplace_back(graph.mutable_node(producer), &output);
  }
  for (const auto& [node, output] : found) {
    int classes = 0;
    for (const onnx::AttributeProto& labels : node->attribute())
      classes += labels.ints_size() + labels.strings_size();
    node->clear_attribute();
    node->clear_domain();
    node->set_op_type("Identity");
    onnx::TypeProto::Tensor& type = *output->mutable_type()->mutable_tensor_type();
    type.set_elem_type(onnx::TensorProto::FLOAT);
    type.mutable_shape()->add_dim();
    type.mutable_shape()->add_dim()->set_dim_value(classes);
  }
  return !found.empty();
}

}  // namespace sluice
