#include "formats/onnx/reshape.h"

#include "base/files.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

using Sizes = std::vector<std::int64_t>;

void declare_tensor(onnx::ValueInfoProto& value, const char* name, DataType type, const Sizes& sizes) {
  value.set_name(name);
  auto& tensor = *value.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(onnx_element_type_of(type));
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const std::int64_t size : sizes) {
    auto& dim = *shape.add_dim();
    if (size >= 0) dim.set_dim_value(size);
  }
}

void add_list(onnx::GraphProto& graph, const char* name, const Sizes& values) {
  onnx::TensorProto& list = *graph.add_initializer();
  list.set_name(name);
  list.set_data_type(onnx::TensorProto::INT64);
  list.add_dims(std::ssize(values));
  list.mutable_int64_data()->Add(values.begin(), values.end());
}

onnx::NodeProto& add_operator(onnx::GraphProto& graph, const char* op, const std::vector<std::string>& inputs,
                              const char* output) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(output);
  return node;
}

void set_number(onnx::NodeProto& node, const char* name, std::int64_t value) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

std::size_t fixed_elements(Sizes sizes) {
  std::erase(sizes, Dim::kDynamic);
  return element_count({sizes.begin(), sizes.end()});
}

}  // namespace

// The new shape picks each size from the input's own, or from the stated ones that follow those.
void write_reshape_model(const std::filesystem::path& file, DataType type, const Sizes& from,
                         const Sizes& to) {
  if (std::ranges::count(from, Dim::kDynamic) != std::ranges::count(to, Dim::kDynamic) ||
      fixed_elements(from) != fixed_elements(to))
    fail("{} and {} do not have the same elements", format_shape({from.begin(), from.end()}),
         format_shape({to.begin(), to.end()}));
  Sizes places;
  auto dynamic = from.begin();
  for (const std::int64_t size : to) {
    if (size < 0) dynamic = std::find(dynamic, from.end(), Dim::kDynamic);
    places.push_back(size < 0 ? dynamic++ - from.begin() : std::ssize(from) + std::ssize(places));
  }
  onnx::ModelProto model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(14);
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("reshape");
  declare_tensor(*graph.add_input(), "x", type, from);
  declare_tensor(*graph.add_output(), "y", type, to);
  add_list(graph, "stated", to);
  add_list(graph, "places", places);
  add_operator(graph, "Shape", {"x"}, "own");
  set_number(add_operator(graph, "Concat", {"own", "stated"}, "sizes"), "axis", 0);
  add_operator(graph, "Gather", {"sizes", "places"}, "shape");
  set_number(add_operator(graph, "Reshape", {"x", "shape"}, "y"), "allowzero", 1);
  write_file(file, model.SerializeAsString());
}

}  // namespace sluice
