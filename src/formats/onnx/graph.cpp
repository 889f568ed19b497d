#include "formats/onnx/graph.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

using TensorVisitor = std::function<void(onnx::TensorProto&, bool)>;

template <typename Visit>
void for_each_body(const onnx::NodeProto& node, const Visit& visit) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) visit(attribute.g());
    for (const onnx::GraphProto& body : attribute.graphs()) visit(body);
  }
}

void visit_tensors(onnx::GraphProto& graph, const TensorVisitor& visit);

void visit_tensors(onnx::SparseTensorProto& sparse, const TensorVisitor& visit) {
  if (sparse.has_values()) visit(*sparse.mutable_values(), false);
  if (sparse.has_indices()) visit(*sparse.mutable_indices(), false);
}

void visit_tensors(onnx::AttributeProto& attribute, bool movable, const TensorVisitor& visit) {
  if (attribute.has_t()) visit(*attribute.mutable_t(), movable);
  if (attribute.has_sparse_tensor()) visit_tensors(*attribute.mutable_sparse_tensor(), visit);
  if (attribute.has_g()) visit_tensors(*attribute.mutable_g(), visit);
  for (auto& tensor : *attribute.mutable_tensors()) visit(tensor, false);
  for (auto& sparse : *attribute.mutable_sparse_tensors()) visit_tensors(sparse, visit);
  for (auto& body : *attribute.mutable_graphs()) visit_tensors(body, visit);
}

void visit_tensors(onnx::NodeProto& node, const TensorVisitor& visit) {
  for (auto& attribute : *node.mutable_attribute()) {
    visit_tensors(attribute, node.op_type() == "Constant", visit);
  }
}

void visit_tensors(onnx::GraphProto& graph, const TensorVisitor& visit) {
  for (auto& tensor : *graph.mutable_initializer()) visit(tensor, true);
  for (auto& sparse : *graph.mutable_sparse_initializer()) visit_tensors(sparse, visit);
  for (auto& node : *graph.mutable_node()) visit_tensors(node, visit);
}

}  // namespace

void for_each_nested_node(const onnx::NodeProto& node,
                          const std::function<void(const onnx::NodeProto&)>& visit) {
  visit(node);
  for_each_body(node, [&](const onnx::GraphProto& body) {
    for (const onnx::NodeProto& inner : body.node()) for_each_nested_node(inner, visit);
  });
}

bool any_nested(const onnx::NodeProto& outer, const std::function<bool(const onnx::NodeProto&)>& holds) {
  bool found = false;
  for_each_nested_node(outer, [&](const onnx::NodeProto& node) { found = found || holds(node); });
  return found;
}

void for_each_graph(onnx::GraphProto& graph, const std::function<void(onnx::GraphProto&)>& visit) {
  visit(graph);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_graph(*attribute.mutable_g(), visit);
    }
  }
}

void for_each_tensor(onnx::ModelProto& model, const TensorVisitor& visit) {
  visit_tensors(*model.mutable_graph(), visit);
  for (auto& function : *model.mutable_functions()) {
    for (auto& node : *function.mutable_node()) visit_tensors(node, visit);
    for (auto& attribute : *function.mutable_attribute_proto()) visit_tensors(attribute, false, visit);
  }
}

std::vector<std::string> reads_of(const onnx::NodeProto& node) {
  std::vector<std::string> reads;
  NameSet seen{""};
  const auto read = [&](const std::string& name) {
    if (seen.insert(name).second) reads.push_back(name);
  };
  for (const std::string& name : node.input()) read(name);
  for_each_body(node, [&](const onnx::GraphProto& body) {
    NameSet local = initializer_names(body);
    for (const onnx::ValueInfoProto& input : body.input()) local.insert(input.name());
    for (const onnx::NodeProto& inner : body.node()) {
      local.insert(inner.output().begin(), inner.output().end());
    }
    for (const onnx::NodeProto& inner : body.node()) {
      for (const std::string& name : reads_of(inner)) {
        if (!local.contains(name)) read(name);
      }
    }
    for (const onnx::ValueInfoProto& output : body.output()) {
      if (!local.contains(output.name())) read(output.name());
    }
  });
  return reads;
}

NameSet initializer_names(const onnx::GraphProto& graph) {
  NameSet names;
  for (const onnx::TensorProto& tensor : graph.initializer()) names.insert(tensor.name());
  for (const onnx::SparseTensorProto& sparse : graph.sparse_initializer()) {
    names.insert(sparse.values().name());
  }
  return names;
}

bool multiplies_matrices(const onnx::NodeProto& node) {
  constexpr std::array kKinds{"Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN", "MoE"};
  return std::ranges::any_of(
      kKinds, [&](const char* kind) { return node.op_type().find(kind) != std::string::npos; });
}

bool is_convolution(const onnx::NodeProto& node) {
  return node.op_type().find("Conv") != std::string::npos;
}

bool has_convolution(const onnx::GraphProto& graph) {
  return std::ranges::any_of(graph.node(), [](const auto& node) { return any_nested(node, is_convolution); });
}

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

GraphIndex::GraphIndex(const onnx::GraphProto& graph) : graph_(graph) {
  for (int node = 0; node < graph.node_size(); ++node) {
    for (const std::string& name : reads_.emplace_back(reads_of(graph.node(node)))) {
      consumers_[name].push_back(node);
    }
    for (const std::string& name : graph.node(node).output()) {
      if (!name.empty() && !producers_.emplace(name, node).second) {
        fail("two nodes write the tensor {}", quote(name));
      }
    }
  }
}

int GraphIndex::producer(const std::string& tensor) const {
  const auto found = producers_.find(tensor);
  return found == producers_.end() ? kNoNode : found->second;
}

const std::vector<int>& GraphIndex::consumers(const std::string& tensor) const {
  static const std::vector<int> none;
  const auto found = consumers_.find(tensor);
  return found == consumers_.end() ? none : found->second;
}

std::vector<int> GraphIndex::ancestors(const std::vector<std::string>& tensors,
                                       const NameSet& adjacent) const {
  enum class State : std::uint8_t { kNew, kOpen, kDone };
  struct Step {
    const std::string* tensor;
    bool leaving;
  };
  std::vector<State> states(graph_.node_size());
  std::vector<int> order;
  std::vector<Step> stack;  // explicit, because a graph can be deeper than a thread's stack
  const auto push_all = [&](const std::vector<std::string>& names) {
    for (const bool last : {true, false}) {
      for (const std::string& name : names | std::views::reverse) {
        if (adjacent.contains(name) == last) stack.push_back({&name, false});
      }
    }
  };
  for (push_all(tensors); !stack.empty();) {
    const auto [tensor, leaving] = stack.back();
    stack.pop_back();
    const int node = producer(*tensor);
    if (node == kNoNode || states[node] == State::kDone) continue;
    if (leaving) {
      states[node] = State::kDone;
      order.push_back(node);
    } else if (states[node] == State::kOpen) {
      fail("the graph has a cycle: the tensor {} depends on itself", quote(*tensor));
    } else {
      states[node] = State::kOpen;
      stack.push_back({tensor, true});
      push_all(reads_[node]);
    }
  }
  return order;
}

std::vector<int> GraphIndex::live_nodes(const NameSet& adjacent) const {
  std::vector<std::string> outputs;
  for (const onnx::ValueInfoProto& output : graph_.output()) outputs.push_back(output.name());
  return ancestors(outputs, adjacent);
}

void remove_dead_nodes(onnx::GraphProto& graph) {
  const GraphIndex index(graph);
  std::vector<int> order = index.live_nodes();
  const auto follows_producers = [&](int node) {
    return std::ranges::all_of(index.reads(node),
                               [&](const std::string& name) { return index.producer(name) < node; });
  };
  if (std::ranges::all_of(order, follows_producers)) std::ranges::sort(order);
  google::protobuf::RepeatedPtrField<onnx::NodeProto> live;
  for (const int node : order) live.Add(std::move(*graph.mutable_node(node)));
  graph.mutable_node()->Swap(&live);
}

void list_initializers_if_required(onnx::ModelProto& model) {
  if (model.ir_version() >= kIrWithOverridableInitializers) return;
  onnx::GraphProto& graph = *model.mutable_graph();
  NameSet listed;
  for (const onnx::ValueInfoProto& input : graph.input()) listed.insert(input.name());
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (listed.contains(tensor.name())) continue;
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(tensor.name());
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(tensor.data_type());
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const std::int64_t size : tensor.dims()) shape.add_dim()->set_dim_value(size);
  }
}

}  // namespace sluice
