#include "engines/openvino/refusals.h"

#include <cmath>

#include "base/text.h"
#include "engines/onnxruntime/infer_types.h"
#include "formats/onnx/constants.h"

namespace sluice::openvino {
namespace {

enum class Sign : std::uint8_t { kAny, kNotNegative, kPositive };

// What holds of a tensor for every request that has no empty input.
struct Facts {
  int type = onnx::TensorProto::UNDEFINED;
  bool is_fixed = false;  // it follows from shapes and weights
  bool is_wide = false;   // an integer that may not fit 32 bits
  bool is_row = false;    // a constant with one row at most
  Sign sign = Sign::kAny;
  std::optional<std::vector<double>> numbers;  // of a small constant
  std::string flaw;                            // why nothing that reads it may be accepted

  bool is_float() const { return type == onnx::TensorProto::FLOAT; }
  bool is_bool() const { return type == onnx::TensorProto::BOOL; }
  bool is_plain() const { return is_float() || is_bool() || is_integer(); }
  bool is_integer() const { return type == onnx::TensorProto::INT64 || type == onnx::TensorProto::INT32; }

  template <typename Predicate>
  bool is_constant_where(const Predicate& holds) const {
    return numbers && std::ranges::all_of(*numbers, holds);
  }
};

Facts facts_of(const onnx::TensorProto& tensor) {
  constexpr double kSmallInteger = 1 << 24;
  Facts facts{.type = tensor.data_type(), .is_fixed = true, .numbers = small_numbers_of(tensor)};
  facts.is_row = tensor.dims_size() < 2 || tensor.dims(0) == 1;
  facts.is_wide =
      facts.is_integer() && !facts.is_constant_where([](double x) { return std::abs(x) < kSmallInteger; });
  if (facts.is_constant_where([](double x) { return x >= 0; })) facts.sign = Sign::kNotNegative;
  if (facts.is_constant_where([](double x) { return x > 0; })) facts.sign = Sign::kPositive;
  if (facts.is_float() && any_beyond(tensor, std::numeric_limits<float>::max()))
    facts.flaw = "it reads a NaN or an infinity";
  return facts;
}

// One node, with what is known of its inputs.
class Site {
 public:
  Site(const onnx::NodeProto& node, std::vector<Facts> inputs, const onnx::TypeProto& first,
       std::int64_t opset)
      : node_(node), inputs_(std::move(inputs)), first_(first.tensor_type()), opset_(opset) {}

  const onnx::NodeProto& node() const { return node_; }
  std::int64_t opset() const { return opset_; }
  const std::vector<Facts>& inputs() const { return inputs_; }
  bool has(int input) const { return input < node_.input_size() && !node_.input(input).empty(); }
  const Facts& operator[](std::size_t input) const { return inputs_.at(input); }

  std::int64_t integer(std::string_view attribute, std::int64_t otherwise) const {
    const onnx::AttributeProto* found = find_attribute(node_, attribute);
    return found != nullptr ? found->i() : otherwise;
  }

  std::string_view text(std::string_view attribute, std::string_view otherwise) const {
    const onnx::AttributeProto* found = find_attribute(node_, attribute);
    return found != nullptr ? found->s() : otherwise;
  }

  // True of an attribute that is absent.
  template <typename Predicate>
  bool all_integers(std::string_view attribute, const Predicate& holds) const {
    const onnx::AttributeProto* found = find_attribute(node_, attribute);
    return found == nullptr || std::ranges::all_of(found->ints(), holds);
  }

  bool lacks(std::string_view attribute) const { return find_attribute(node_, attribute) == nullptr; }

  // Of the first input. Each is 0 if it is not known.
  std::int64_t rank() const { return first_.shape().dim_size(); }
  std::int64_t size_of_axis(std::int64_t axis) const {
    axis += axis < 0 ? rank() : 0;
    return axis >= 0 && axis < rank() ? first_.shape().dim(static_cast<int>(axis)).dim_value() : 0;
  }

 private:
  const onnx::NodeProto& node_;
  std::vector<Facts> inputs_;  // an absent one has no type
  const onnx::TypeProto::Tensor& first_;
  std::int64_t opset_;
};

// A rule gives the sign of a node's result, or nothing to refuse it.
using Verdict = std::optional<Sign>;
using Rule = Verdict (*)(const Site&);

Verdict only_if(bool holds, Sign sign = Sign::kAny) {
  return holds ? Verdict(sign) : std::nullopt;
}

Verdict any_sign(const Site& /*site*/) {
  return Sign::kAny;
}

Verdict not_negative(const Site& /*site*/) {
  return Sign::kNotNegative;
}

Verdict keeps_sign(const Site& site) {
  return site[0].sign;
}

Verdict least_sign(const Site& site) {
  return std::ranges::min(site.inputs(), {}, &Facts::sign).sign;
}

Verdict sum(const Site& site) {
  return least_sign(site) == Sign::kAny ? Sign::kAny : std::ranges::max(site.inputs(), {}, &Facts::sign).sign;
}

// A product of computed numbers may underflow to zero.
Verdict product(const Site& site) {
  if (site.node().input(0) == site.node().input(1)) return Sign::kNotNegative;
  const bool stays_positive = site[0].is_fixed && site[1].is_fixed;
  return std::min({site[0].sign, site[1].sign, stays_positive ? Sign::kPositive : Sign::kNotNegative});
}

// The engines round a negative quotient of integers differently.
Verdict quotient(const Site& site) {
  if (site[0].is_integer())
    return only_if(site[0].sign != Sign::kAny && site[1].sign == Sign::kPositive, Sign::kNotNegative);
  const bool is_safe =
      site[1].sign == Sign::kPositive || site[1].is_constant_where([](double x) { return x != 0; });
  return is_safe ? product(site) : std::nullopt;
}

Verdict power(const Site& site) {
  if (site[1].is_constant_where([](double x) { return x == 2; }))
    return only_if(site[0].is_float(), Sign::kNotNegative);
  return only_if(site[0].is_float() && site[1].is_constant_where([](double x) { return x == 3; }));
}

Verdict root(const Site& site) {
  return only_if(site[0].sign != Sign::kAny, site[0].sign);
}

Verdict clip(const Site& site) {
  return site.has(1) && !site.has(2) ? site[1].sign : Sign::kAny;
}

// Before opset 13 it joins the axes from `axis` on, which OpenVINO does not always.
Verdict softmax(const Site& site) {
  const std::int64_t axis = site.integer("axis", 1);
  return only_if(site.opset() >= 13 || axis == -1 || axis == site.rank() - 1, Sign::kNotNegative);
}

Verdict pool(const Site& site) {
  return only_if(site.integer("ceil_mode", 0) == 0 && site.text("auto_pad", "NOTSET") == "NOTSET",
                 site[0].sign == Sign::kAny ? Sign::kAny : Sign::kNotNegative);
}

Verdict reduction(const Site& site) {
  return only_if(
      site[0].is_float() && site.integer("noop_with_empty_axes", 0) == 0,
      site.node().op_type() == "ReduceL2" ? Sign::kNotNegative : std::min(site[0].sign, Sign::kNotNegative));
}

Verdict convolution(const Site& site) {
  return only_if(!site.text("auto_pad", "").starts_with("SAME") ||
                 site.all_integers("dilations", [](std::int64_t step) { return step == 1; }));
}

// OpenVINO would stretch the product to the size of a larger bias.
Verdict general_product(const Site& site) {
  return only_if(!site.has(2) || (site[1].is_fixed && site[2].is_row));
}

Verdict normalization(const Site& site) {
  const onnx::AttributeProto* epsilon = find_attribute(site.node(), "epsilon");
  return only_if(epsilon == nullptr || epsilon->f() > 0);
}

Verdict batch_normalization(const Site& site) {
  const Facts& variance = site[4];
  const bool may_be_negative = !variance.is_fixed || (variance.numbers && variance.sign == Sign::kAny);
  return only_if(normalization(site) && site.integer("training_mode", 0) == 0 && !may_be_negative);
}

// OpenVINO writes out of bounds if a negative pad takes more than there is.
Verdict padding(const Site& site) {
  const bool only_adds = site.has(1) ? site[1].sign != Sign::kAny
                                     : site.all_integers("pads", [](std::int64_t pad) { return pad >= 0; });
  return only_if(only_adds && site.text("mode", "constant") == "constant" && !site.has(3) &&
                 !(site.has(2) && site[2].is_wide));
}

Verdict transposed_convolution(const Site& site) {
  return only_if(site.lacks("output_shape") && site.text("auto_pad", "NOTSET") == "NOTSET");
}

Verdict gather(const Site& site) {
  const auto size = static_cast<double>(site.size_of_axis(site.integer("axis", 0)));
  return only_if(site[1].is_constant_where([&](double index) { return index >= -size && index < size; }),
                 site[0].sign);
}

Verdict slice(const Site& site) {
  return only_if(!site.has(4) || site[4].sign == Sign::kPositive, site[0].sign);
}

// With other scales, the engines round the places of some pixels differently.
Verdict resize(const Site& site) {
  if (!site[0].is_float() || !site.has(2) || site.has(3) || site.rank() != 4 || !site.lacks("axes") ||
      !site[2].is_constant_where([](double scale) { return scale == 1 || scale == 2 || scale == 4; }))
    return std::nullopt;
  const std::string_view places = site.text("coordinate_transformation_mode", "half_pixel");
  if (site.text("mode", "nearest") == "linear") return only_if(places == "half_pixel");
  return only_if(site.text("mode", "nearest") == "nearest" && places == "asymmetric" &&
                 site.text("nearest_mode", "") == "floor");
}

Verdict cast(const Site& site) {
  const Facts to{.type = static_cast<int>(site.integer("to", 0))};
  return only_if(to.is_float() || (to.is_integer() && site[0].is_integer()), site[0].sign);
}

Verdict filling(const Site& site) {
  const onnx::AttributeProto* value = find_attribute(site.node(), "value");
  return only_if(value == nullptr || (facts_of(value->t()).flaw.empty() && !facts_of(value->t()).is_wide));
}

enum class Reads : std::uint8_t {
  kFloats,    // every input is FP32
  kNumbers,   // or a small integer that is fixed
  kElements,  // it moves the elements of every input, whatever their size
  kOperands,  // it moves or reads the elements of the first, and the others are fixed
};

struct Operator {
  Reads reads;
  Rule rule;
};

const std::map<std::string_view, Operator>& accepted_operators() {
  using enum Reads;
  static const std::map<std::string_view, Operator> operators{
      {"Abs", {kFloats, not_negative}},
      {"Add", {kNumbers, sum}},
      {"AveragePool", {kFloats, pool}},
      {"BatchNormalization", {kFloats, batch_normalization}},
      {"Cast", {kNumbers, cast}},
      {"Clip", {kFloats, clip}},
      {"Concat", {kElements, least_sign}},
      {"ConstantOfShape", {kOperands, filling}},
      {"Conv", {kFloats, convolution}},
      {"ConvTranspose", {kFloats, transposed_convolution}},
      {"Div", {kNumbers, quotient}},
      {"Dropout", {kOperands, [](const Site& site) { return only_if(!site.has(2), site[0].sign); }}},
      {"Equal", {kNumbers, [](const Site& site) { return only_if(site[0].is_integer()); }}},
      {"Erf", {kFloats, any_sign}},
      {"Expand", {kOperands, keeps_sign}},
      {"Flatten", {kOperands, keeps_sign}},
      {"Gather", {kOperands, gather}},
      {"Gelu", {kFloats, any_sign}},
      {"Gemm", {kFloats, general_product}},
      {"GlobalAveragePool", {kFloats, pool}},
      {"GlobalMaxPool", {kFloats, pool}},
      {"HardSigmoid", {kFloats, not_negative}},
      {"HardSwish", {kFloats, any_sign}},
      {"Identity", {kOperands, keeps_sign}},
      {"InstanceNormalization", {kFloats, normalization}},
      {"IsNaN", {kFloats, any_sign}},
      {"LayerNormalization", {kFloats, normalization}},
      {"LeakyRelu", {kFloats, any_sign}},
      {"MatMul", {kFloats, any_sign}},
      {"Max", {kFloats, least_sign}},
      {"MaxPool", {kFloats, pool}},
      {"Min", {kFloats, least_sign}},
      {"Mul", {kNumbers, product}},
      {"Neg", {kFloats, any_sign}},
      {"Pad", {kOperands, padding}},
      {"Pow", {kOperands, power}},
      {"ReduceL2", {kOperands, reduction}},
      {"ReduceMean", {kOperands, reduction}},
      {"ReduceSum", {kOperands, reduction}},
      {"Relu", {kFloats, not_negative}},
      {"Reshape", {kOperands, keeps_sign}},
      {"Resize", {kOperands, resize}},
      {"Sigmoid", {kFloats, not_negative}},
      {"Slice", {kOperands, slice}},
      {"Softmax", {kFloats, softmax}},
      {"Split",
       {kOperands,
        [](const Site& site) { return only_if(site.has(1) || !site.lacks("split"), site[0].sign); }}},
      {"Sqrt", {kFloats, root}},
      {"Squeeze",
       {kOperands,
        [](const Site& site) { return only_if(site.has(1) || !site.lacks("axes"), site[0].sign); }}},
      {"Sub", {kNumbers, any_sign}},
      {"Sum", {kFloats, sum}},
      {"Tanh", {kFloats, any_sign}},
      {"Transpose", {kOperands, keeps_sign}},
      {"Unsqueeze", {kOperands, keeps_sign}},
      {"Where", {kElements, any_sign}}};
  return operators;
}

bool may_read(Reads reads, int position, const Facts& input) {
  const bool is_known_integer = input.is_integer() && input.is_fixed;
  switch (reads) {
    case Reads::kFloats: return input.is_float();
    case Reads::kNumbers: return input.is_float() || (is_known_integer && !input.is_wide);
    case Reads::kElements: break;
    case Reads::kOperands:
      if (position > 0 && !input.is_fixed) return false;
  }
  return input.is_float() || input.is_bool() || is_known_integer;
}

class RefusalFinder {
 public:
  explicit RefusalFinder(const SplitGraph& graph) : graph_(graph), index_(graph.index()) {
    std::vector<std::string> computed;
    for (const onnx::NodeProto& node : index_.graph().node()) {
      std::ranges::copy_if(node.output(), std::back_inserter(computed),
                           [](const auto& name) { return !name.empty(); });
    }
    types_ = infer_certain_types(graph.model(), computed);
    for (const onnx::ValueInfoProto& input : index_.graph().input()) types_[input.name()] = input.type();
    for (const auto& [name, tensor] : constants_of(index_.graph())) facts_[name] = facts_of(*tensor);
    for (const auto& opset : graph.model().proto.opset_import()) {
      if (opset.domain().empty() || opset.domain() == "ai.onnx") opset_ = opset.version();
    }
    for (const onnx::ValueInfoProto& output : index_.graph().output()) outputs_.insert(output.name());
  }

  // Nodes come in their order.
  std::string refusal_of(int position) {
    const onnx::NodeProto& node = index_.graph().node(position);
    Facts result;
    std::string why = judge(node, result);
    if (why.empty() && result.is_wide && outputs_.contains(node.output(0))) why = "its integers may be large";
    // A refused node runs in another stage, unless each of its readers has a copy of it.
    if (!why.empty()) result = {.flaw = graph_.copied(position) ? why : ""};
    result.is_fixed &= graph_.copied(position);
    for (const std::string& name : node.output()) {
      result.type = types_[name].tensor_type().elem_type();
      facts_[name] = result;
    }
    if (why.empty()) return why;
    return fmt::format("the {} that writes {}: {}", printable(node.op_type()), quote(node.output(0)), why);
  }

 private:
  const Facts& known(const std::string& name) {
    return facts_.try_emplace(name, Facts{.type = types_[name].tensor_type().elem_type()}).first->second;
  }

  std::string judge_constant(const onnx::NodeProto& node, Facts& result) {
    if (const auto listed = facts_.find(node.output(0)); listed != facts_.end())
      return (result = listed->second).flaw;
    onnx::TensorProto tensor;
    tensor.set_data_type(types_[node.output(0)].tensor_type().elem_type());
    const onnx::AttributeProto& value = node.attribute(0);
    *tensor.mutable_int64_data() = value.ints();
    *tensor.mutable_float_data() = value.floats();
    if (value.name() == "value_int") tensor.add_int64_data(value.i());
    if (value.name() == "value_float") tensor.add_float_data(value.f());
    return value.name() == "sparse_value" ? "it is sparse" : (result = facts_of(tensor)).flaw;
  }

  std::string judge(const onnx::NodeProto& node, Facts& result) {
    constexpr std::int64_t kOldestOpset = 7;
    const std::string_view op = node.op_type();
    if ((!node.domain().empty() && node.domain() != "ai.onnx") || opset_ < kOldestOpset)
      return "it is of another operator set";
    if (op == "Constant") return judge_constant(node, result);
    std::vector<Facts> inputs;
    for (const std::string& name : node.input()) {
      if (!inputs.emplace_back(name.empty() ? Facts{.is_fixed = true} : known(name)).flaw.empty())
        return inputs.back().flaw;
    }
    if (op == "Shape") {
      result = {.is_fixed = true, .sign = Sign::kPositive};
      return inputs[0].is_plain() ? "" : "its type would be narrowed";
    }
    const auto found = accepted_operators().find(op);
    if (found == accepted_operators().end()) return "it is not known to match ONNX Runtime's";
    const auto& [reads, rule] = found->second;
    for (int i = 0; i < node.input_size(); ++i) {
      if (!node.input(i).empty() && !may_read(reads, i, inputs[i]))
        return fmt::format("{} would be narrowed, or used without a check", quote(node.input(i)));
    }
    if (op != "Split" && uses_later_outputs(node)) return "it has more than one result";
    result.is_fixed = std::ranges::all_of(inputs, &Facts::is_fixed);
    if (op == "ConstantOfShape" && !result.is_fixed) return "its size depends on the request";
    result.is_wide = reads == Reads::kElements ? std::ranges::any_of(inputs, &Facts::is_wide)
                                               : inputs[0].is_wide || (op == "Mul" && may_grow(inputs));
    const Verdict sign = rule({node, std::move(inputs), types_[node.input(0)], opset_});
    result.sign = sign.value_or(Sign::kAny);
    return sign ? "" : "in this form, or on some values, it may differ from ONNX Runtime's";
  }

  static bool may_grow(const std::vector<Facts>& factors) {
    return factors[0].is_integer() && std::ranges::none_of(factors, [](const Facts& factor) {
             return factor.is_constant_where([](double x) { return std::abs(x) <= 1; });
           });
  }

  bool uses_later_outputs(const onnx::NodeProto& node) const {
    return std::any_of(node.output().begin() + 1, node.output().end(), [&](const std::string& name) {
      return outputs_.contains(name) || (!name.empty() && !index_.consumers(name).empty());
    });
  }

  const SplitGraph& graph_;
  const GraphIndex& index_;
  TypesByName types_;
  std::unordered_map<std::string, Facts> facts_;
  NameSet outputs_;
  std::int64_t opset_ = 0;
};

}  // namespace

std::vector<std::string> find_refusals(const SplitGraph& graph) {
  RefusalFinder finder(graph);
  std::vector<std::string> refusals(graph.index().graph().node_size());
  for (int node = 0; node < std::ssize(refusals); ++node) refusals[node] = finder.refusal_of(node);
  return refusals;
}

bool is_mask(const GraphIndex& index, const std::string& input) {
  const auto all_readers = [&](const std::string& name, const auto& holds) {
    const std::vector<int>& readers = index.consumers(name);
    return std::ranges::all_of(readers, [&](int node) { return holds(index.graph().node(node)); });
  };
  return all_readers(input, [&](const onnx::NodeProto& adds) {
    return adds.op_type() == "Add" && all_readers(adds.output(0), [](const onnx::NodeProto& node) {
             return node.op_type() == "Softmax";
           });
  });
}

}  // namespace sluice::openvino
