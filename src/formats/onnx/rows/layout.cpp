#include <algorithm>

#include "formats/onnx/graph.h"
#include "formats/onnx/rows/node.h"

// Operators that read or make shapes, or arrange the same elements anew.
namespace sluice::rows {
namespace {

SymbolicTensor list_of(Extents elements) {
  return {.shape = Extents{std::ssize(elements)}, .elements = std::move(elements)};
}

// The first input's elements in another shape.
SymbolicTensor rearranged(const Node& node, Extents shape, const Extent& outer) {
  SymbolicTensor result{std::move(shape), outer, node.in(0).elements, node.in(0).indices};
  if (result.indices && result.indices->first_of_tuples) result.indices.reset();
  return result;
}

// What all rows have alike, in a shape that may count them.
SymbolicTensor filled(Extents shape) {
  if (product_of(shape).power_of_rows() > 1) fail("makes a shape that counts the rows twice");
  return {std::move(shape)};
}

Outputs shape_of(Node& node) {
  const Extents& shape = node.shape(0);
  const auto bound = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + std::ssize(shape) : axis, 0, std::ssize(shape));
  };
  const std::int64_t start = bound(node.number("start", 0));
  const std::int64_t end = std::max(start, bound(node.number("end", std::ssize(shape))));
  return {list_of({shape.begin() + start, shape.begin() + end})};
}

// In memory, the elements run through all rows once for each place before the axis of rows. The new axis of
// rows must divide them in the same way.
SymbolicTensor reshaped(const Node& node, Extents target) {
  const SymbolicTensor& input = node.in(0);
  const std::span<const Extent> from = node.shape(0);
  const std::span<const Extent> to = target;
  const std::optional<std::size_t> old_axis = input.row_axis();
  if (product_of(to).power_of_rows() != (old_axis ? 1 : 0)) fail("reshapes across rows");
  if (!old_axis) return rearranged(node, std::move(target), 1);
  const std::size_t axis = std::ranges::find_if(to, &Extent::has_rows) - to.begin();
  const Extent size = to[axis].divided_by(Extent::rows()).value_or(1);
  std::optional<Extent> outer =
      (product_of(from.first(*old_axis)) * input.outer).divided_by(product_of(to.first(axis)));
  if (!outer && size == 1 &&
      product_of(from.subspan(*old_axis)) == product_of(to.subspan(axis)) * input.outer)
    outer = 1;
  if (!outer || !size.divided_by(*outer)) fail("reshapes across rows");
  return rearranged(node, std::move(target), *outer);
}

Outputs reshape(Node& node) {
  Extents target = node.sizes(1);
  for (std::size_t axis = 0; axis < target.size() && node.number("allowzero", 0) == 0; ++axis) {
    if (target[axis] == 0) target[axis] = dimension(node.shape(0), static_cast<std::int64_t>(axis));
  }
  if (const auto rest = std::ranges::find(target, Extent(-1)); rest != target.end()) {
    *rest = 1;
    const std::optional<Extents>& shape = node.in(0).shape;
    *rest = (shape ? product_of(*shape).divided_by(product_of(target)) : std::nullopt)
                .value_or(node.symbols().unknown());
  }
  if (!node.in(0).shape && node.in(0).is_uniform() && !product_of(target).has_rows()) return {{target}};
  return {reshaped(node, std::move(target))};
}

Outputs flatten(Node& node) {
  const std::span<const Extent> shape = node.shape(0);
  const std::int64_t named = node.number("axis", 1);
  const std::size_t axis = named == std::ssize(shape) ? shape.size() : axis_in(shape.size(), named);
  return {reshaped(node, {product_of(shape.first(axis)), product_of(shape.subspan(axis))})};
}

Outputs squeeze(Node& node) {
  const Extents& shape = node.shape(0);
  const std::vector<std::int64_t> axes = node.numbers("axes", 1).value_or(std::vector<std::int64_t>());
  Extents kept;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto is_this = [&](std::int64_t named) { return axis_in(shape.size(), named) == axis; };
    if (axes.empty() && !shape[axis].constant()) fail("drops every dimension that happens to be 1");
    if (axes.empty() ? shape[axis] != 1 : std::ranges::none_of(axes, is_this)) {
      kept.push_back(shape[axis]);
    } else {
      require_no_rows(node.in(0), axis, axis + 1);
    }
  }
  return {rearranged(node, std::move(kept), node.in(0).outer)};
}

Outputs unsqueeze(Node& node) {
  Extents shape = node.shape(0);
  const std::vector<std::int64_t> named = node.numbers("axes", 1).value_or(std::vector<std::int64_t>());
  std::set<std::size_t> axes;
  for (const std::int64_t axis : named) axes.insert(axis_in(shape.size() + named.size(), axis));
  if (axes.size() < named.size()) fail("names an axis twice");
  for (const std::size_t axis : axes) shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  return {rearranged(node, std::move(shape), node.in(0).outer)};
}

Outputs transpose(Node& node) {
  const Extents& shape = node.shape(0);
  Extents moved(shape.rbegin(), shape.rend());
  if (const auto order = node.numbers("perm")) {
    if (order->size() != shape.size()) fail("names the wrong number of axes");
    std::ranges::transform(*order, moved.begin(), [&](std::int64_t axis) { return dimension(shape, axis); });
  }
  std::optional<Extents> elements;
  if (const std::optional<Extents>& known = node.in(0).elements;
      known && shape.size() == 2 && node.numbers("perm") != std::vector<std::int64_t>{0, 1}) {
    const auto width = static_cast<std::size_t>(shape[1].constant().value_or(0));
    elements.emplace();
    for (std::size_t column = 0; column < width; ++column) {
      for (std::size_t at = column; at < known->size(); at += width) elements->push_back((*known)[at]);
    }
    if (elements->size() != known->size()) elements.reset();
  }
  return {{moved, node.in(0).outer, elements}};
}

Outputs expand(Node& node) {
  SymbolicTensor target = filled(node.sizes(1));
  target.outer = node.in(0).outer;
  const SymbolicTensor layout = broadcast(node.in(0), target, node.symbols());
  SymbolicTensor result = rearranged(node, layout.shape.value_or(Extents()), layout.outer);
  if (result.shape != node.in(0).shape) result.elements.reset();
  return {result};
}

Outputs constant_of_shape(Node& node) {
  const Extents shape = node.sizes(0);
  SymbolicTensor result = filled(shape);
  const onnx::AttributeProto* value = find_attribute(node.proto(), "value");
  const std::int64_t count = shape.size() == 1 ? shape[0].constant().value_or(-1) : -1;
  const std::optional<Extents> element = value != nullptr ? elements_of(value->t()) : std::nullopt;
  if (element && element->size() == 1 && count >= 0 && count <= kMostElements)
    result.elements = Extents(count, element->front());
  return {result};
}

Outputs range(Node& node) {
  const auto scalar = [&](std::size_t input) { return dimension(node.sizes(input), 0); };
  const Extent start = scalar(0);
  const Extent limit = scalar(1);
  const Extent step = scalar(2);
  if (start == 0 && step == 1 && limit == Extent::rows())
    return {{.shape = Extents{limit}, .indices = {{.stride = 1}}, .mixed = "numbers the rows"}};
  if (start.has_rows() || limit.has_rows() || step.has_rows()) fail("depends on the number of rows");
  const bool is_length = step == 1 && start.constant().value_or(0) == 0 && limit.constant().value_or(0) >= 0;
  SymbolicTensor result{
      Extents{is_length ? node.symbols().difference(limit, start) : node.symbols().unknown()}};
  if (start == 0 && step == 1) result.indices = {.span = limit};
  return {result};
}

Outputs tile(Node& node) {
  Extents shape = node.shape(0);
  const Extents repeats = node.sizes(1);
  if (repeats.size() != shape.size()) fail("names the wrong number of axes");
  Extent outer = node.in(0).outer;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].has_rows()) outer = outer * repeats[axis];
    if (repeats[axis].has_rows() && repeats[axis] != Extent::rows()) fail("depends on the number of rows");
    shape[axis] = shape[axis] * repeats[axis];
  }
  return {{filled(shape).shape, outer}};
}

// Joined along the last axis, the rows' numbers and other indices make the tuples of GatherND.
std::optional<SymbolicTensor::Indices> tuples_of(const Node& node) {
  const std::optional<SymbolicTensor::Indices>& first = node.in(0).indices;
  if (!first || first->stride != 1 || first->span != 1 || dimension(node.shape(0), -1) != 1)
    return std::nullopt;
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    if (!node.in(i).mixed.empty()) return std::nullopt;
  }
  return {{.stride = 1, .first_of_tuples = true}};
}

Outputs concat(Node& node) {
  Extents shape = node.shape(0);
  const std::size_t axis = axis_in(shape.size(), node.number("axis", 0));
  bool lists_sizes = false;
  shape[axis] = 0;
  for (std::size_t i = 0; i < node.input_count(); ++i) {
    const SymbolicTensor& part = node.in(i);
    if (node.shape(i).size() != shape.size()) fail("joins tensors of different ranks");
    require_no_rows(part, axis, axis + 1);
    if (part.row_axis() != node.in(0).row_axis() || part.outer != node.in(0).outer)
      fail("joins tensors whose rows differ");
    shape[axis] = node.symbols().sum(shape[axis], node.shape(i)[axis]);
    lists_sizes |= part.elements.has_value() && shape.size() == 1;
  }
  if (lists_sizes && shape[0].constant().value_or(kMostElements + 1) <= kMostElements) {
    Extents elements;
    for (std::size_t i = 0; i < node.input_count(); ++i)
      std::ranges::copy(node.sizes(i), std::back_inserter(elements));
    return {list_of(std::move(elements))};
  }
  return {{.shape = shape,
           .outer = node.in(0).outer,
           .indices = axis + 1 == shape.size() ? tuples_of(node) : std::nullopt}};
}

Outputs split_along_axis(Node& node) {
  Extents shape = node.shape(0);
  const std::size_t axis = axis_in(shape.size(), node.number("axis", 0));
  require_no_rows(node.in(0), axis, axis + 1);
  node.require_uniform_from(1);
  const int count = node.proto().output_size();
  Extents lengths(count, shape[axis].divided_by(count).value_or(-1));
  if (node.has(1)) {
    lengths = node.sizes(1);
  } else if (const auto stated = node.numbers("split")) {
    lengths.assign(stated->begin(), stated->end());
  }
  Outputs parts;
  for (const Extent& length : lengths) {
    shape[axis] = length == -1 ? node.symbols().unknown() : length;
    parts.push_back({shape, node.in(0).outer});
  }
  return parts;
}

Outputs pad(Node& node) {
  Extents shape = node.shape(0);
  if (node.has(3)) fail("pads named axes");
  node.require_uniform_from(1);
  Extents pads;
  if (node.has(1)) {
    pads = node.sizes(1);
  } else if (const auto stated = node.numbers("pads")) {
    pads.assign(stated->begin(), stated->end());
  }
  if (pads.size() != 2 * shape.size()) fail("names the wrong number of axes");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Extent& after = pads[shape.size() + axis];
    if (pads[axis] == 0 && after == 0) continue;
    require_no_rows(node.in(0), axis, axis + 1);
    shape[axis] = node.symbols().sum(shape[axis], node.symbols().sum(pads[axis], after));
  }
  return {{shape, node.in(0).outer}};
}

// Either the sizes or the first scale must leave the rows as they are.
Outputs resize(Node& node) {
  Extents shape = node.shape(0);
  if (node.numbers("axes") ||
      !(node.text("keep_aspect_ratio_policy").empty() ||
        node.text("keep_aspect_ratio_policy") == "stretch") ||
      node.text("coordinate_transformation_mode").starts_with("tf_"))
    fail("may resize across rows");
  // Below rank 4 it also interpolates along the first axis, where a weight of zero still passes a NaN on.
  const bool interpolates = !node.text("mode").empty() && node.text("mode") != "nearest";
  require_no_rows(node.in(0), interpolates && shape.size() < 4 ? 0 : 1, shape.size());
  if (node.has(3)) {
    const Extents sizes = node.sizes(3);
    if (sizes.size() != shape.size() || sizes.empty() || product_of(std::span(sizes).subspan(1)).has_rows() ||
        ((sizes[0].has_rows() || shape[0].has_rows()) && sizes[0] != shape[0]))
      fail("resizes across rows");
    return {{sizes, node.in(0).outer}};
  }
  node.require_uniform_from(1);
  if (!node.in(node.has(2) ? 2 : 1).begins_with_one || shape.empty()) fail("may resize across rows");
  std::generate(shape.begin() + 1, shape.end(), [&] { return node.symbols().unknown(); });
  return {{shape, node.in(0).outer}};
}

}  // namespace

void add_layout_rules(Rules& rules) {
  rules.insert({{"Shape", shape_of},
                {"Reshape", reshape},
                {"Flatten", flatten},
                {"Squeeze", squeeze},
                {"Unsqueeze", unsqueeze},
                {"Transpose", transpose},
                {"Expand", expand},
                {"ConstantOfShape", constant_of_shape},
                {"Range", range},
                {"Tile", tile},
                {"Concat", concat},
                {"Split", split_along_axis},
                {"Pad", pad},
                {"Resize", resize},
                {"Upsample", resize}});
}

}  // namespace sluice::rows
