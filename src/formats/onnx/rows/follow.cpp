#include "formats/onnx/rows/follow.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/rows/node.h"

namespace sluice {
namespace rows {
namespace {

constexpr int kDeepestCall = 32;
constexpr std::size_t kMostNodes = 1'000'000;  // functions that call each other can multiply theirs

const Rules& all_rules() {
  static const Rules rules = [] {
    Rules made;
    for (const auto add : {add_elementwise_rules, add_layout_rules, add_indexing_rules, add_layer_rules})
      add(made);
    return made;
  }();
  return rules;
}

template <typename Stored, typename Field>
std::vector<Stored> values_of(const onnx::TensorProto& tensor, const Field& typed) {
  if (!tensor.has_raw_data()) return {typed.begin(), typed.end()};
  std::vector<Stored> values(
      std::min<std::size_t>(tensor.raw_data().size() / sizeof(Stored), kMostElements + 1));
  std::copy_n(tensor.raw_data().data(), values.size() * sizeof(Stored),
              reinterpret_cast<char*>(values.data()));
  return values;
}

SymbolicTensor constant(const onnx::TensorProto& tensor) {
  SymbolicTensor known{.shape = Extents(tensor.dims().begin(), tensor.dims().end()),
                       .elements = elements_of(tensor)};
  if (tensor.data_type() == onnx::TensorProto::FLOAT && tensor.dims_size() == 1) {
    const std::vector<float> values = values_of<float>(tensor, tensor.float_data());
    known.begins_with_one = !values.empty() && values.front() == 1;
  }
  return known;
}

SymbolicTensor constant(const onnx::AttributeProto& value) {
  if (value.has_t()) return constant(value.t());
  if (value.name() == "value_int") return {.shape = Extents(), .elements = Extents{value.i()}};
  if (value.name() == "value_ints" && value.ints_size() <= kMostElements)
    return {.shape = Extents{value.ints_size()},
            .elements = Extents(value.ints().begin(), value.ints().end())};
  if (value.name() == "value_floats")
    return {.shape = Extents{value.floats_size()},
            .begins_with_one = value.floats_size() > 0 && value.floats(0) == 1};
  return value.name() == "value_float" ? SymbolicTensor{Extents()} : SymbolicTensor{};
}

bool draws_at_random(const onnx::NodeProto& node) {
  const std::string& op = node.op_type();
  return op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial" ||
         (op == "Dropout" && node.input_size() > 2);
}

class Follower {
 public:
  Follower(const onnx::ModelProto& model, Symbols& symbols) : model_(model), symbols_(symbols) {
    for (const onnx::OperatorSetIdProto& set : model.opset_import()) {
      if (set.domain().empty() || set.domain() == "ai.onnx") opset_ = set.version();
    }
  }

  void follow(const onnx::GraphProto& graph, SymbolicTensors& known, int depth) {
    for (const onnx::TensorProto& weight : graph.initializer()) {
      if (depth > 0 || !known.contains(weight.name())) known[weight.name()] = constant(weight);
    }
    for (const onnx::SparseTensorProto& weight : graph.sparse_initializer())
      known[weight.values().name()] = {Extents(weight.dims().begin(), weight.dims().end())};
    for (const onnx::NodeProto& node : graph.node()) follow(node, known, depth);
  }

 private:
  static std::string describe(const onnx::NodeProto& node, std::string_view what) {
    const std::string& name = node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
    return fmt::format("node {} ({}) {}", quote(name), printable(node.op_type()), what);
  }

  void follow(const onnx::NodeProto& node, SymbolicTensors& known, int depth) {
    Outputs outputs;
    SymbolicTensor others{.mixed = describe(node, "has an output that may depend on other rows")};
    try {
      if (depth > kDeepestCall || ++nodes_ > kMostNodes) fail("lies too deep in the model");
      outputs = outputs_of(node, known, depth);
    } catch (const std::exception& error) {
      others.mixed = any_nested(node, draws_at_random) ? describe(node, "is random") : "";
      for (const std::string& name : reads_of(node)) {
        const auto input = known.find(name);
        if (input != known.end() && input->second.is_uniform()) continue;
        const bool has_earlier_cause =
            input != known.end() && !input->second.mixed.empty() && !input->second.elements;
        if (has_earlier_cause || others.mixed.empty())
          others.mixed = has_earlier_cause ? input->second.mixed : describe(node, error.what());
      }
    }
    outputs.resize(node.output_size(), others);
    for (int i = 0; i < node.output_size(); ++i) known[node.output(i)] = std::move(outputs[i]);
  }

  Outputs outputs_of(const onnx::NodeProto& node, const SymbolicTensors& known, int depth) {
    std::vector<const SymbolicTensor*> inputs;
    for (const std::string& name : node.input()) inputs.push_back(name.empty() ? nullptr : &known.at(name));
    for (const onnx::FunctionProto& function : model_.functions()) {
      if (function.domain() == node.domain() && function.name() == node.op_type() &&
          function.overload() == node.overload())
        return call(function, node, inputs, depth);
    }
    const std::string& domain = node.domain();
    const bool is_known = domain.empty() || domain == "ai.onnx.ml" || domain == "com.microsoft";
    if (is_known && node.op_type() == "Constant" && node.attribute_size() == 1)
      return {constant(node.attribute(0))};
    if (is_known && node.op_type() == "If") return branch(node, known, depth);
    const auto rule = all_rules().find(node.op_type());
    if (!is_known || rule == all_rules().end()) fail("is not known to keep rows apart");
    Node view(node, std::move(inputs), opset_, symbols_);
    Outputs outputs = rule->second(view);
    for (SymbolicTensor& output : outputs) settle(view, output);
    return outputs;
  }

  // Says whether an output is mixed. Known elements speak for themselves.
  static void settle(const Node& node, SymbolicTensor& output) {
    const std::string inherited = node.mixed_input();
    if (output.elements) {
      const bool counts_rows = std::ranges::any_of(*output.elements, &Extent::has_rows);
      output.mixed = counts_rows ? describe(node.proto(), "reads the number of rows") : "";
    } else if (!inherited.empty()) {
      output.mixed = inherited;
    } else if (!output.mixed.empty()) {
      output.mixed = describe(node.proto(), output.mixed);
    }
  }

  Outputs call(const onnx::FunctionProto& function, const onnx::NodeProto& caller,
               const std::vector<const SymbolicTensor*>& inputs, int depth) {
    SymbolicTensors known;
    for (int i = 0; i < function.input_size() && i < std::ssize(inputs); ++i) {
      if (inputs[i] != nullptr) known[function.input(i)] = *inputs[i];
    }
    for (onnx::NodeProto node : function.node()) {
      const auto refers = [](const onnx::NodeProto& inner) {
        return std::ranges::any_of(inner.attribute(), &onnx::AttributeProto::has_ref_attr_name);
      };
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        const onnx::AttributeProto* given =
            attribute.has_ref_attr_name() ? find_attribute(caller, attribute.ref_attr_name()) : nullptr;
        if (given == nullptr) continue;
        const std::string name = attribute.name();
        attribute = *given;
        attribute.set_name(name);
      }
      if (any_nested(node, refers)) fail("leaves an attribute to its default");
      follow(node, known, depth + 1);
    }
    Outputs outputs;
    for (const std::string& name : function.output()) outputs.push_back(known.at(name));
    return outputs;
  }

  Outputs branch(const onnx::NodeProto& node, const SymbolicTensors& known, int depth) {
    const auto take = [&](std::string_view attribute) {
      const onnx::AttributeProto* body = find_attribute(node, attribute);
      if (body == nullptr) fail("lacks a branch");
      SymbolicTensors inside;
      for (const std::string& name : reads_of(node)) inside[name] = known.at(name);
      follow(body->g(), inside, depth + 1);
      Outputs outputs;
      for (const onnx::ValueInfoProto& output : body->g().output())
        outputs.push_back(inside.at(output.name()));
      return outputs;
    };
    if (node.input_size() != 1 || !known.at(node.input(0)).is_uniform())
      fail("takes one branch for all rows");
    const std::optional<Extents>& condition = known.at(node.input(0)).elements;
    if (condition == Extents{0} || condition == Extents{1})
      return take(condition == Extents{1} ? "then_branch" : "else_branch");
    Outputs outputs = take("then_branch");
    const Outputs others = take("else_branch");
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = either(outputs[i], others.at(i));
    return outputs;
  }

  SymbolicTensor either(const SymbolicTensor& one, const SymbolicTensor& other) {
    if (!one.shape || !other.shape || one.shape->size() != other.shape->size() || one.outer != other.outer)
      fail("has branches whose shapes differ");
    Extents shape = *one.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == (*other.shape)[axis]) continue;
      if (shape[axis].has_rows() || (*other.shape)[axis].has_rows()) fail("has branches whose rows differ");
      shape[axis] = symbols_.unknown();
    }
    return {.shape = shape, .outer = one.outer, .mixed = one.mixed.empty() ? other.mixed : one.mixed};
  }

  const onnx::ModelProto& model_;
  Symbols& symbols_;
  std::int64_t opset_ = 0;
  std::size_t nodes_ = 0;
};

}  // namespace

std::optional<Extents> elements_of(const onnx::TensorProto& tensor) {
  if (tensor.dims_size() > 1 || (tensor.dims_size() == 1 && tensor.dims(0) > kMostElements))
    return std::nullopt;
  const auto listed = [&](const auto& values) {
    const bool is_whole = std::ssize(values) == (tensor.dims().empty() ? 1 : tensor.dims(0));
    return is_whole ? std::optional(Extents(values.begin(), values.end())) : std::nullopt;
  };
  switch (tensor.data_type()) {
    case onnx::TensorProto::INT64: return listed(values_of<std::int64_t>(tensor, tensor.int64_data()));
    case onnx::TensorProto::INT32: return listed(values_of<std::int32_t>(tensor, tensor.int32_data()));
    case onnx::TensorProto::BOOL: return listed(values_of<std::uint8_t>(tensor, tensor.int32_data()));
    default: return std::nullopt;
  }
}

}  // namespace rows

SymbolicTensors follow_rows(const onnx::ModelProto& model, SymbolicTensors inputs, Symbols& symbols) {
  rows::Follower(model, symbols).follow(model.graph(), inputs, 0);
  return inputs;
}

}  // namespace sluice
