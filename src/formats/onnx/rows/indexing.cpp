#include <algorithm>
#include <limits>

#include "formats/onnx/rows/node.h"

// Operators that pick elements out.
namespace sluice::rows {
namespace {

// Exports write "to the end" as the largest 32-bit or 64-bit integer.
constexpr std::int64_t kToTheEnd = std::numeric_limits<std::int32_t>::max();

struct Stride {
  std::int64_t first;
  std::int64_t count;
};

Stride constant_slice(std::int64_t length, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step == 0 || step < -kToTheEnd || step > kToTheEnd) fail("has a step that is not valid");
  if (length <= 0) return {0, 0};
  const auto bound = [&](std::int64_t place, std::int64_t least) {
    return std::clamp(place < 0 ? place + length : place, least, step > 0 ? length : length - 1);
  };
  const std::int64_t first = bound(start, 0);
  const std::int64_t distance = (bound(end, step > 0 ? 0 : -1) - first) * (step > 0 ? 1 : -1);
  return {first, distance <= 0 ? 0 : 1 + ((distance - 1) / std::abs(step))};
}

// Of `all`, in runs of `width`: `count` runs, from the run `first`, and `step` runs apart.
Extents pick_runs(const Extents& all, std::int64_t width, std::int64_t first, std::int64_t count,
                  std::int64_t step) {
  Extents picked;
  for (std::int64_t k = 0; k < count * width; ++k)
    picked.push_back(all.at(((first + (k / width * step)) * width) + (k % width)));
  return picked;
}

Extent symbolic_slice(Node& node, const Extent& length, bool from_start, const Extent& end) {
  return from_start && end.constant().value_or(0) >= 0 ? node.symbols().at_most(end, length)
                                                       : node.symbols().unknown();
}

Extents bounds_of_slice(Node& node, std::string_view attribute, std::size_t input) {
  if (node.has(input)) return node.sizes(input);
  const auto stated = node.numbers(attribute).value_or(std::vector<std::int64_t>());
  return {stated.begin(), stated.end()};
}

Outputs slice(Node& node) {
  const Extents starts = bounds_of_slice(node, "starts", 1);
  const Extents ends = bounds_of_slice(node, "ends", 2);
  const auto axes = node.numbers("axes", 3);
  const auto steps = node.numbers("steps", 4).value_or(std::vector<std::int64_t>(starts.size(), 1));
  if (ends.size() != starts.size() || steps.size() != starts.size() ||
      (axes && axes->size() != starts.size()))
    fail("names the wrong number of axes");
  Extents shape = node.shape(0);
  std::optional<Extents> elements = node.in(0).elements;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    Extent& length = shape[axis_in(shape.size(), axes ? (*axes)[i] : static_cast<std::int64_t>(i))];
    const bool from_start = starts[i] == 0 && steps[i] == 1;
    if (from_start && (ends[i] == length || ends[i].constant().value_or(0) >= kToTheEnd)) continue;
    if (length.has_rows()) fail("takes only some rows");
    if (starts[i].has_rows() || ends[i].has_rows()) fail("depends on the number of rows");
    const auto [whole, start, end] = std::array{length.constant(), starts[i].constant(), ends[i].constant()};
    if (!whole || !start || !end) {
      length = symbolic_slice(node, length, from_start, ends[i]);
      elements.reset();
      continue;
    }
    const auto [first, count] = constant_slice(*whole, *start, *end, steps[i]);
    length = count;
    const std::int64_t width = product_of(std::span(shape).subspan(1)).constant().value_or(0);
    if (&length != &shape.front() || width <= 0) elements.reset();
    if (elements) elements = pick_runs(*elements, width, first, count, steps[i]);
  }
  return {{shape, node.in(0).outer, elements}};
}

// Whether the indices pick from their own row's part of the data's first axis.
bool picks_own_rows(const Node& node, bool in_tuples) {
  const std::optional<SymbolicTensor::Indices>& indices = node.in(1).indices;
  return indices && indices->first_of_tuples == in_tuples && node.in(0).row_axis() == 0 &&
         node.in(0).outer == 1 && node.shape(0)[0] == Extent::rows() * indices->stride &&
         (indices->span == 1 || indices->span == indices->stride);
}

Outputs gather(Node& node) {
  const SymbolicTensor& data = node.in(0);
  const SymbolicTensor& indices = node.in(1);
  Extents shape = node.shape(0);
  const std::size_t axis =
      axis_in(shape.size(), node.number(node.op() == "Gather" ? "axis" : "gather_axis", 0));
  node.require_uniform_from(2);
  if (axis == 0 && picks_own_rows(node, false)) {
    node.ignore_values(1);
  } else {
    require_no_rows(data, axis, axis + 1);
    if (data.row_axis() && indices.row_axis()) fail("pairs each row with every other");
  }
  std::optional<Extents> elements;
  if (data.elements && indices.elements && shape.size() == 1) {
    elements.emplace();
    for (const std::int64_t index : node.numbers("indices", 1).value_or(std::vector<std::int64_t>()))
      elements->push_back(dimension(*data.elements, index));
  }
  if (node.op() != "Gather") shape.back() = node.symbols().unknown();  // its numbers may be packed
  const auto place = shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  shape.insert(place, node.shape(1).begin(), node.shape(1).end());
  return {{shape, indices.row_axis() ? indices.outer : data.outer, elements}};
}

Outputs gather_elements(Node& node) {
  const std::size_t axis = axis_in(node.shape(0).size(), node.number("axis", 0));
  require_no_rows(node.in(0), axis, axis + 1);
  const std::optional<std::size_t> rows = node.in(1).row_axis();
  if (rows != axis || !node.in(0).is_uniform()) node.require_rows_on(rows.value_or(0), {0, 1});
  return {node.like(1)};
}

Outputs gather_nd(Node& node) {
  const Extents& data = node.shape(0);
  Extents shape = node.shape(1);
  const std::int64_t batch_dims = node.number("batch_dims", 0);
  const std::int64_t depth = dimension(shape, -1).constant().value_or(-1);
  if (batch_dims < 0 || depth < 1 || depth > std::ssize(data) - batch_dims)
    fail("has tuples of unknown length");
  if (batch_dims > 0) {
    node.require_rows_on(0, {0, 1});
  } else if (picks_own_rows(node, true)) {
    node.ignore_values(1);
  } else {
    require_no_rows(node.in(0), 0, data.size());
  }
  shape.pop_back();
  shape.insert(shape.end(), data.begin() + batch_dims + depth, data.end());
  return {{shape, node.in(1).outer}};
}

// It picks along the last axis, and a vector gives one row.
Outputs extract_features(Node& node) {
  Extents shape = node.shape(0);
  if (shape.size() == 1 && node.in(0).is_uniform()) {
    require_no_rows(node.in(1), 1, node.shape(1).size());
    return {{Extents{1, product_of(node.shape(1))}, node.in(1).outer}};
  }
  require_no_rows(node.in(0), axis_in(shape.size(), -1), shape.size());
  node.require_uniform_from(1);
  shape.back() = product_of(node.shape(1));
  return {{shape, node.in(0).outer}};
}

Outputs one_hot(Node& node) {
  node.require_uniform_from(1);
  Extents shape = node.shape(0);
  const auto axis = static_cast<std::ptrdiff_t>(axis_in(shape.size() + 1, node.number("axis", -1)));
  shape.insert(shape.begin() + axis, node.symbols().unknown());
  return {{shape, node.in(0).outer}};
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  rules.insert({{"Slice", slice},
                {"Gather", gather},
                {"GatherBlockQuantized", gather},
                {"GatherElements", gather_elements},
                {"GatherND", gather_nd},
                {"ArrayFeatureExtractor", extract_features},
                {"OneHot", one_hot}});
}

}  // namespace sluice::rows
