#include "formats/onnx/rows/node.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "formats/onnx/graph.h"

namespace sluice::rows {

const SymbolicTensor& Node::in(std::size_t input) const {
  if (!has(input)) fail("lacks an input");
  return *inputs_[input];
}

const Extents& Node::shape(std::size_t input) const {
  const std::optional<Extents>& known = in(input).shape;
  if (!known) fail("reads a tensor whose rank is not known");
  return *known;
}

Extents Node::sizes(std::size_t input) {
  const SymbolicTensor& tensor = in(input);
  if (tensor.elements) {
    ignore_values(input);
    return *tensor.elements;
  }
  if (!tensor.is_uniform()) fail("has a shape that depends on values");
  const std::int64_t count = product_of(shape(input)).constant().value_or(-1);
  if (count < 0 || count > kMostElements) fail("has a shape whose rank is not known");
  Extents unknown(count);
  std::ranges::generate(unknown, [&] { return symbols_.unknown(); });
  return unknown;
}

std::string Node::mixed_input() const {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (has(i) && !ignored_.contains(i) && !in(i).mixed.empty()) return in(i).mixed;
  }
  return {};
}

std::int64_t Node::number(std::string_view attribute, std::int64_t otherwise) const {
  const onnx::AttributeProto* found = find_attribute(proto_, attribute);
  return found != nullptr ? found->i() : otherwise;
}

std::string Node::text(std::string_view attribute) const {
  const onnx::AttributeProto* found = find_attribute(proto_, attribute);
  return found != nullptr ? found->s() : "";
}

std::optional<std::vector<std::int64_t>> Node::numbers(std::string_view attribute,
                                                       std::optional<std::size_t> input) const {
  if (const onnx::AttributeProto* found = find_attribute(proto_, attribute))
    return std::vector(found->ints().begin(), found->ints().end());
  if (!input || !has(*input)) return std::nullopt;
  const std::optional<Extents>& elements = in(*input).elements;
  std::vector<std::int64_t> constants;
  for (const Extent& element : elements.value_or(Extents{Extent::rows()})) {
    const std::optional<std::int64_t> constant = element.constant();
    if (!constant) fail("works out its {} as it runs", attribute);
    constants.push_back(*constant);
  }
  return constants;
}

void Node::require_uniform_from(std::size_t first) const {
  for (std::size_t i = first; i < inputs_.size(); ++i) {
    if (has(i) && !in(i).is_uniform()) fail("applies one row's values to all rows");
  }
}

void Node::require_rows_on(std::size_t axis, std::initializer_list<std::size_t> inputs) const {
  if (std::ranges::all_of(inputs_, [](const auto* input) { return input == nullptr || input->is_uniform(); }))
    return;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!has(i)) continue;
    if (std::ranges::count(inputs, i) == 0) {
      if (!in(i).is_uniform()) fail("applies one row's values to all rows");
    } else if (in(i).row_axis() != axis || in(i).outer != in(0).outer ||
               shape(i)[axis] != shape(0).at(axis)) {
      fail("does not have the rows where it expects its batch");
    }
  }
}

std::size_t axis_in(std::size_t rank, std::int64_t axis) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail("names an axis that its input lacks");
  return axis < 0 ? axis + count : axis;
}

const Extent& dimension(const Extents& shape, std::int64_t axis) {
  return shape[axis_in(shape.size(), axis)];
}

Extent product_of(std::span<const Extent> extents) {
  return std::accumulate(extents.begin(), extents.end(), Extent(1), std::multiplies());
}

void require_no_rows(const SymbolicTensor& tensor, std::size_t first, std::size_t last) {
  if (const auto axis = tensor.row_axis(); axis && *axis >= first && *axis < last) fail("works across rows");
}

// Two axes of rows may differ in size. A batch then fails, and its requests run alone.
SymbolicTensor broadcast(const SymbolicTensor& first, const SymbolicTensor& second, Symbols& symbols) {
  if (!first.shape || !second.shape) fail("reads a tensor whose rank is not known");
  if (first.row_axis() && second.row_axis() && first.outer != second.outer) fail("pairs different rows");
  const std::size_t rank = std::max(first.shape->size(), second.shape->size());
  const auto at = [&](const Extents& shape, std::size_t axis) {
    return axis + shape.size() < rank ? Extent(1) : shape[axis + shape.size() - rank];
  };
  Extents shape;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    Extent one = at(*first.shape, axis);
    Extent other = at(*second.shape, axis);
    if (other.has_rows()) std::swap(one, other);
    if (one.has_rows() && !other.has_rows() && other != 1) fail("treats a row by its place in the batch");
    shape.push_back(one.has_rows() ? one : symbols.broadcast(one, other));
  }
  if (std::ranges::count_if(shape, &Extent::has_rows) > 1) fail("pairs each row with every other");
  return {std::move(shape), first.row_axis() ? first.outer : second.outer};
}

void add_rule(Rules& rules, std::string_view operators, Rule rule) {
  for (const std::string_view name : split(operators, ' ')) rules.emplace(name, rule);
}

}  // namespace sluice::rows
