#include <algorithm>

#include "formats/onnx/rows/node.h"

// Operators that compute each element from those in the same place, and the arithmetic of sizes.
namespace sluice::rows {
namespace {

using Indices = SymbolicTensor::Indices;

Outputs unary(Node& node) {
  node.require_uniform_from(1);
  return {node.like(0)};
}

Outputs identity(Node& node) {
  return {node.in(0)};
}

Outputs cast(Node& node) {
  const std::int64_t type = node.number("to", 0);
  return type == onnx::TensorProto::INT64 || type == onnx::TensorProto::INT32 ? identity(node) : unary(node);
}

Outputs cast_like(Node& node) {
  node.ignore_values(1);
  return {node.like(0)};
}

Outputs dropout(Node& node) {
  if (node.has(2) && node.in(2).elements != Extents{0}) fail("is random");
  return {node.like(0), node.like(0)};
}

Outputs quantize(Node& node) {
  if (product_of(node.shape(1)) != 1) {  // a scale for each place along an axis, or for each block
    const std::size_t axis = axis_in(node.shape(0).size(), node.number("axis", 1));
    require_no_rows(node.in(0), node.shape(1).size() > 1 ? 0 : axis,
                    node.shape(1).size() > 1 ? node.shape(0).size() : axis + 1);
  }
  return unary(node);
}

std::optional<Extent> compute(const std::string& op, const Extents& operands, Symbols& symbols) {
  const Extent& first = operands.front();
  const Extent& last = operands.back();
  const std::optional<std::int64_t> left = first.constant();
  const std::optional<std::int64_t> right = last.constant();
  if (op == "Where" && left && operands.size() == 3) return *left != 0 ? operands[1] : last;
  if (operands.size() != 2) return std::nullopt;
  if (op == "Mul") return first * last;
  if (op == "Div" && left && right.value_or(0) > 0) return *left / right.value_or(1);
  if (op == "Div" && first.divided_by(last)) return first.divided_by(last);
  if (op == "Equal" && first == last) return 1;
  // Exports compare sizes with -1, to find those that Expand should keep.
  if (op == "Equal" && ((left && right) || (left.value_or(0) < 0 && symbols.is_a_size(last)) ||
                        (right.value_or(0) < 0 && symbols.is_a_size(first))))
    return 0;
  if (first.has_rows() || last.has_rows()) return std::nullopt;
  if (op == "Add") return symbols.sum(first, last);
  if (op == "Sub") return symbols.difference(first, last);
  return op == "Div" ? std::optional(symbols.unknown()) : std::nullopt;
}

std::optional<Extents> compute_elements(const Node& node, const SymbolicTensor& result) {
  if (!result.shape || result.shape->size() > 1) return std::nullopt;
  const std::int64_t count = product_of(*result.shape).constant().value_or(0);
  Extents elements;
  for (std::int64_t position = 0; position < count; ++position) {
    Extents operands;
    for (std::size_t i = 0; i < node.input_count(); ++i) {
      const std::optional<Extents>& known = node.in(i).elements;
      if (!known || known->empty()) return std::nullopt;
      operands.push_back((*known)[position % known->size()]);
    }
    const std::optional<Extent> element = compute(node.op(), operands, node.symbols());
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return count > 0 ? std::optional(elements) : std::nullopt;
}

// Exports index a flattened tensor with row * length + position.
std::optional<Indices> compute_indices(const std::string& op, const SymbolicTensor& first,
                                       const SymbolicTensor& second) {
  if (!first.indices || first.indices->first_of_tuples) return std::nullopt;
  const Indices& indices = *first.indices;
  if (op == "Add" && second.elements == Extents{0}) return indices;
  if (indices.span != 1) return std::nullopt;
  if (op == "Mul" && second.elements && second.elements->size() == 1 && second.is_uniform())
    return Indices{indices.stride * second.elements->front()};
  if (op == "Add" && second.indices && second.indices->stride == 0)
    return Indices{indices.stride, second.indices->span};
  return std::nullopt;
}

Outputs broadcasting(Node& node) {
  if (node.number("broadcast", 0) != 0) fail("broadcasts as opsets before 7 did");
  SymbolicTensor result = node.like(0);
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    if (node.has(i)) result = broadcast(result, node.in(i), node.symbols());
  }
  if (node.proto().domain().empty()) result.elements = compute_elements(node, result);
  for (std::size_t i = 0; i < 2 && node.input_count() == 2 && node.has(1) && !result.indices; ++i)
    result.indices = compute_indices(node.op(), node.in(i), node.in(1 - i));
  return {result};
}

Outputs one_hot_encoder(Node& node) {
  Extents shape = node.shape(0);
  std::int64_t categories = 0;
  for (const onnx::AttributeProto& listed : node.proto().attribute())
    categories += listed.ints_size() + listed.strings_size();
  shape.emplace_back(categories);
  return {{shape, node.in(0).outer}};
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  add_rule(rules,
           "Abs Acos Acosh Asin Asinh Atan Atanh Binarizer BitwiseNot CategoryMapper Ceil Celu Clip Cos Cosh "
           "Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LabelEncoder LeakyRelu Log Mish Neg Not "
           "QLinearLeakyRelu QLinearSigmoid QuickGelu Reciprocal RegexFullMatch Relu Round Selu Shrink "
           "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu",
           unary);
  add_rule(rules,
           "Add And BiasGelu BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal FastGelu Greater "
           "GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or PRelu Pow QLinearAdd QLinearMul "
           "StringConcat Sub Sum Where Xor",
           broadcasting);
  add_rule(rules, "Identity", identity);
  add_rule(rules, "Cast", cast);
  add_rule(rules, "CastLike", cast_like);
  add_rule(rules, "Dropout", dropout);
  add_rule(rules, "QuantizeLinear DequantizeLinear", quantize);
  add_rule(rules, "OneHotEncoder", one_hot_encoder);
}

}  // namespace sluice::rows
