#include "engines/onnxruntime/worst_case.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engines/onnxruntime/infer_types.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

constexpr int kMostTinyNodes = 64;
constexpr std::uint64_t kMostTinyWeightBytes = std::uint64_t{256} << 10U;

// In seconds, on the slow side for a current core.
constexpr double kForARun = 1.5e-6;
constexpr double kForANode = 0.3e-6;
constexpr double kForAnElement = 2e-9;
constexpr double kForAProduct = 0.2e-9;
constexpr double kLongestTinyRun = 100e-6;

// A harmless node has work that its shapes bound, no state, and no value that is an address. Div is harmless
// only on floats, since integers can trap.
bool is_harmless(const onnx::NodeProto& node, bool gives_floats) {
  // clang-format off
  static const std::set<std::string_view> harmless = {
      "Abs", "Add", "And", "ArgMax", "ArgMin", "BatchNormalization", "Cast", "Ceil", "Clip", "Concat", "Constant",
      "Cos", "Elu", "Equal", "Erf", "Exp", "Flatten", "Floor", "Gelu", "Gemm", "Greater", "GreaterOrEqual",
      "HardSigmoid", "HardSwish", "Identity", "LayerNormalization", "LeakyRelu", "Less", "LessOrEqual", "Log",
      "LogSoftmax", "MatMul", "Max", "Mean", "Min", "Mul", "Neg", "Not", "Or", "PRelu", "Pow", "Reciprocal",
      "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Relu", "Reshape", "Round",
      "Selu", "Shape", "Sigmoid", "Sign", "Sin", "Slice", "Softmax", "Softplus", "Split", "Sqrt", "Squeeze",
      "Sub", "Sum", "Tanh", "Transpose", "Unsqueeze", "Where", "Xor"};
  // clang-format on
  return node.domain().empty() &&
         (harmless.contains(node.op_type()) || (node.op_type() == "Div" && gives_floats));
}

// Infinite unless it is a numeric tensor of a fixed shape.
double fixed_elements(const onnx::TypeProto& type) {
  const auto& tensor = type.tensor_type();
  double elements = tensor.has_shape() && is_numeric(data_type_of(tensor.elem_type())) ? 1 : HUGE_VAL;
  for (const auto& dim : tensor.shape().dim())
    elements *= dim.dim_value() > 0 ? static_cast<double>(dim.dim_value()) : HUGE_VAL;
  return elements;
}

double seconds_for(const onnx::GraphProto& graph, const TypesByName& types) {
  std::map<std::string, double> elements{{"", 1}};
  for (const auto& [name, type] : types) elements[name] = fixed_elements(type);
  for (const auto& input : graph.input()) elements[input.name()] = fixed_elements(input.type());
  for (const auto& weight : graph.initializer())
    elements[weight.name()] =
        static_cast<double>(element_count({weight.dims().begin(), weight.dims().end()}));
  double seconds = kForARun;
  for (const onnx::NodeProto& node : graph.node()) {
    double written = 0;
    double read = 0;
    for (const std::string& output : node.output()) written += elements[output];
    for (const std::string& input : node.input()) read += elements[input];
    const bool floats = types.at(node.output(0)).tensor_type().elem_type() == onnx::TensorProto::FLOAT;
    if (!is_harmless(node, floats)) return HUGE_VAL;
    if (node.op_type() == "MatMul" || node.op_type() == "Gemm") {
      seconds += kForAProduct * std::sqrt(written * elements[node.input(0)] * elements[node.input(1)]);
      read = 0;
    }
    seconds += kForANode + (kForAnElement * std::max(written, read));
  }
  return seconds;
}

}  // namespace

std::optional<Clock::duration> worst_case_time_of(const OnnxModel& model) {
  const onnx::GraphProto& graph = model.proto.graph();
  const auto may_be_harmless = [](const onnx::NodeProto& node) {
    return is_harmless(node, true) && node.output_size() > 0 && !node.output(0).empty();
  };
  const auto is_fixed = [](const onnx::ValueInfoProto& input) {
    return std::isfinite(fixed_elements(input.type()));
  };
  if (graph.node_size() > kMostTinyNodes || model.proto.functions_size() > 0 ||
      graph.sparse_initializer_size() > 0 || !std::ranges::all_of(graph.node(), may_be_harmless) ||
      !std::ranges::all_of(graph.input(), is_fixed) || weight_bytes_of(model) > kMostTinyWeightBytes ||
      std::ranges::any_of(signature_of(model.proto).inputs, &TensorSpec::optional)) {
    return std::nullopt;
  }
  NameSet computed;
  for (const onnx::NodeProto& node : graph.node())
    computed.insert(node.output().begin(), node.output().end());
  computed.erase("");
  const std::vector<std::string> names(computed.begin(), computed.end());
  for (const onnx::ValueInfoProto& output : graph.output()) {
    if (computed.erase(output.name()) == 0) return std::nullopt;
  }
  try {
    const double seconds = seconds_for(graph, infer_types(model, names));
    return seconds <= kLongestTinyRun ? std::optional(duration_of(seconds)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // opening it in earnest says what is wrong, if anything is
  }
}

}  // namespace sluice
