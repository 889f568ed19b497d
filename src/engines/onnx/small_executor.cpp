#include "engines/onnx/small_executor.h"

#include <algorithm>
#include <set>

#include "core/text.h"
#include "engines/onnx/graph.h"
#include "engines/onnx/infer_types.h"
#include "engines/onnx/session.h"
#include "engines/onnx/types.h"
#include "engines/onnx/values.h"

namespace sluice {
namespace {

constexpr int kMostSmallNodes = 64;
constexpr std::uint64_t kMostSmallWeightBytes = std::uint64_t{256} << 10U;
constexpr double kMostSmallElements = 2048;

// Their shapes bound their work, and they keep no state. RoiAlign's work, say, grows with the numbers in its
// input, and two sessions of RandomUniform would draw the same numbers.
bool is_plain(const onnx::NodeProto& node) {
  // clang-format off
  static const std::set<std::string_view> plain = {
      "Abs", "Add", "And", "ArgMax", "ArgMin", "AveragePool", "BatchNormalization", "Cast", "Ceil", "Clip",
      "Concat", "Constant", "Conv", "Cos", "CumSum", "DequantizeLinear", "Div", "Elu", "Equal", "Erf", "Exp",
      "Expand", "Flatten", "Floor", "Gather", "GatherElements", "Gelu", "Gemm", "GlobalAveragePool",
      "GlobalMaxPool", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity",
      "LayerNormalization", "LeakyRelu", "Less", "LessOrEqual", "Log", "LogSoftmax", "MatMul", "Max", "MaxPool",
      "Mean", "Min", "Mod", "Mul", "Neg", "Not", "Or", "PRelu", "Pad", "Pow", "QuantizeLinear", "Reciprocal",
      "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Relu", "Reshape", "Round",
      "Selu", "Shape", "Sigmoid", "Sign", "Sin", "Slice", "Softmax", "Softplus", "Split", "Sqrt", "Squeeze",
      "Sub", "Sum", "Tanh", "Tile", "Transpose", "Unsqueeze", "Where", "Xor"};
  // clang-format on
  return node.domain().empty() && plain.contains(node.op_type());
}

bool is_small_tensor(const onnx::TypeProto& type) {
  if (!type.tensor_type().has_shape() || !is_numeric(data_type_of(type.tensor_type().elem_type())))
    return false;
  double elements = 1;
  for (const auto& dim : type.tensor_type().shape().dim()) {
    if (dim.dim_value() <= 0) return false;
    elements *= static_cast<double>(dim.dim_value());
  }
  return elements <= kMostSmallElements;
}

class SmallExecutor final : public Executor {
 public:
  SmallExecutor(std::shared_ptr<OnnxSession> session, const Signature& signature,
                const std::vector<std::size_t>& inputs)
      : session_(std::move(session)), binding_(session_->session) {
    for (const std::size_t index : inputs) {
      const TensorSpec& spec = signature.inputs.at(index);
      Shape shape;
      for (const Dim& dim : spec.dims.value_or(std::vector<Dim>())) shape.push_back(dim.size);
      const Tensor kept = Tensor::allocate(spec.type, shape);
      inputs_.push_back({spec, kept, borrow_as_value(kept)});
    }
    for (const Input& input : inputs_) binding_.BindInput(input.spec.name.c_str(), input.value);
    // The engine makes the outputs on the first run, since inference is wrong about some shapes.
    const Ort::MemoryInfo host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    for (const TensorSpec& output : signature.outputs) binding_.BindOutput(output.name.c_str(), host);
  }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) override {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      check_given(inputs_[i].spec, inputs[i].present());
      check_input(inputs_[i].spec, inputs[i].type(), inputs[i].shape());
      std::ranges::copy(inputs[i].bytes(), inputs_[i].kept.bytes().begin());
    }
    if (const std::optional<Error> error = session_->run(binding_)) throw Error(*error);
    if (outputs_.empty()) {
      for (Ort::Value& value : binding_.GetOutputValues())
        outputs_.push_back(adopt_value(std::move(value), {}));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = Tensor::allocate(outputs_[i].type(), outputs_[i].shape());
      std::ranges::copy(outputs_[i].bytes(), outputs[i].bytes().begin());
    }
  }

  bool has_fixed_cost() const override { return true; }
  std::uint64_t working_bytes() const override { return session_->working_bytes(); }

 private:
  struct Input {
    TensorSpec spec;
    Tensor kept;
    Ort::Value value;  // a view of it
  };

  std::shared_ptr<OnnxSession> session_;
  std::vector<Input> inputs_;
  Ort::IoBinding binding_;
  std::vector<Tensor> outputs_;  // the binding's, which each run overwrites
};

}  // namespace

bool is_small_and_fixed(const OnnxModel& model) {
  const onnx::GraphProto& graph = model.proto.graph();
  if (graph.node_size() > kMostSmallNodes || model.proto.functions_size() > 0 || graph.output_size() == 0 ||
      weight_bytes_of(model) > kMostSmallWeightBytes ||
      !std::ranges::all_of(graph.input(), is_small_tensor, &onnx::ValueInfoProto::type) ||
      std::ranges::any_of(signature_of(model.proto).inputs, &TensorSpec::optional)) {
    return false;
  }
  NameSet computed;
  for (const onnx::NodeProto& node : graph.node()) {
    if (!is_plain(node)) return false;
    computed.insert(node.output().begin(), node.output().end());
  }
  computed.erase("");
  const std::vector<std::string> names(computed.begin(), computed.end());
  // The engine would not write into the kept value of an output that is an input, or is listed twice.
  for (const onnx::ValueInfoProto& output : graph.output()) {
    if (computed.erase(output.name()) == 0) return false;
  }
  try {
    return std::ranges::all_of(infer_types(model, names), is_small_tensor, &TypesByName::value_type::second);
  } catch (const Error&) {
    return false;  // opening it in earnest says what is wrong, if anything is
  }
}

std::unique_ptr<Executor> make_small_executor(std::shared_ptr<OnnxSession> session,
                                              const Signature& signature,
                                              const std::vector<std::size_t>& inputs) {
  return std::make_unique<SmallExecutor>(std::move(session), signature, inputs);
}

}  // namespace sluice
