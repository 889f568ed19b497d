#include <algorithm>

#include "base/text.h"
#include "formats/onnx/rows/node.h"

// Operators that combine many elements: reductions, products, convolutions and fused layers.
namespace sluice::rows {
namespace {

// The first `kept` dimensions of the first input, and then unknown ones up to `rank`.
SymbolicTensor leading(const Node& node, std::size_t kept, std::size_t rank) {
  Extents shape = node.shape(0);
  if (shape.size() < kept) fail("reads a tensor of too low a rank");
  shape.resize(kept);
  while (shape.size() < rank) shape.push_back(node.symbols().unknown());
  return {shape, node.in(0).outer};
}

Outputs along(const Node& node, std::int64_t first_axis, bool to_the_end) {
  const std::size_t rank = node.shape(0).size();
  const std::size_t axis = axis_in(rank, first_axis);
  require_no_rows(node.in(0), axis, to_the_end ? rank : axis + 1);
  node.require_uniform_from(1);
  return {node.like(0)};
}

Outputs softmax(Node& node) {
  const bool flattens = node.number("opset", node.opset()) < 13;
  return along(node, node.number("axis", flattens ? 1 : -1), flattens);
}

Outputs layer_norm(Node& node) {
  Outputs outputs = along(node, node.number("axis", -1), true);
  for (std::size_t i = 1; i < node.input_count(); ++i) {
    if (node.has(i)) broadcast(node.in(0), node.in(i), node.symbols());
  }
  return outputs;
}

Outputs skip_layer_norm(Node& node) {
  node.require_uniform_from(2);
  const SymbolicTensor sum = broadcast(node.in(0), node.in(1), node.symbols());
  require_no_rows(sum, node.shape(0).size() - 1, node.shape(0).size());
  return {sum, {.mixed = "gives its means"}, {.mixed = "gives its variances"}, sum};
}

Outputs cumulative_sum(Node& node) {
  const auto axis = node.numbers("axis", 1);
  if (!axis || axis->size() != 1) fail("names no axis");
  return along(node, axis->front(), false);
}

Outputs top_k(Node& node) {
  along(node, node.number("axis", -1), false);
  Extents shape = node.shape(0);
  shape[axis_in(shape.size(), node.number("axis", -1))] = node.symbols().unknown();
  return Outputs(2, {shape, node.in(0).outer});
}

Outputs reduce(Node& node) {
  const Extents& shape = node.shape(0);
  const std::vector<std::int64_t> axes = node.op().starts_with("Arg")
                                             ? std::vector{node.number("axis", 0)}
                                             : node.numbers("axes", 1).value_or(std::vector<std::int64_t>());
  const bool takes_all = axes.empty() && node.number("noop_with_empty_axes", 0) == 0;
  Extents left;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const auto is_this = [&](std::int64_t named) { return axis_in(shape.size(), named) == axis; };
    if (!takes_all && std::ranges::none_of(axes, is_this)) {
      left.push_back(shape[axis]);
      continue;
    }
    require_no_rows(node.in(0), axis, axis + 1);
    if (node.number("keepdims", 1) != 0) left.emplace_back(1);
  }
  SymbolicTensor result{left, node.in(0).outer};
  if (const std::optional<Extents>& sizes = node.in(0).elements;
      sizes && node.op() == "ReduceProd" && product_of(left) == 1)
    result.elements = Extents{product_of(*sizes)};
  return {result};
}

SymbolicTensor multiply(const Node& node, SymbolicTensor left, SymbolicTensor right) {
  Extents first = left.shape.value_or(Extents());
  Extents second = right.shape.value_or(Extents());
  if (node.number("transBatchA", 0) != 0 || node.number("transBatchB", 0) != 0 || first.empty() ||
      second.empty())
    fail("multiplies in a way that cannot be followed");
  const bool left_is_vector = first.size() == 1;
  const bool right_is_vector = second.size() == 1;
  if (left_is_vector) first.insert(first.begin(), 1);
  if (right_is_vector) second.emplace_back(1);
  if (!left_is_vector && node.number("transA", 0) != 0) std::swap(first.back(), first[first.size() - 2]);
  if (!right_is_vector && node.number("transB", 0) != 0) std::swap(second.back(), second[second.size() - 2]);
  // Without the axis that is summed over, the two broadcast to the product's shape.
  if (std::exchange(first.back(), 1).has_rows() || std::exchange(second[second.size() - 2], 1).has_rows())
    fail("sums over rows");
  left.shape = first;
  right.shape = second;
  const SymbolicTensor product = broadcast(left, right, node.symbols());
  Extents shape = product.shape.value_or(Extents(2));
  if (left_is_vector) shape.erase(shape.end() - 2);
  if (right_is_vector) shape.pop_back();
  return {shape, product.outer};
}

Outputs matmul(Node& node) {
  const std::size_t second = node.op() == "QLinearMatMul" ? 3 : 1;
  for (std::size_t i = 1; i < node.input_count(); ++i) {  // scales and zero points
    if (i == second || !node.has(i)) continue;
    if (!node.in(i).is_uniform()) fail("applies one row's values to all rows");
    const bool is_the_firsts = node.op() == "QLinearMatMul" ? i < second : i == 2;
    if (is_the_firsts && product_of(node.shape(i)) != 1) fail("treats a row by its place in the batch");
  }
  return {multiply(node, node.like(0), node.like(second))};
}

Outputs gemm(Node& node) {
  const bool is_quantized = node.op() == "QGemm";  // each matrix has a scale and a zero point after it
  const std::size_t bias = is_quantized ? 6 : 2;
  for (std::size_t i = 1; is_quantized && i < node.input_count(); ++i) {
    if (node.has(i) && !node.in(i).is_uniform()) fail("applies one row's values to all rows");
  }
  const SymbolicTensor product = multiply(node, node.like(0), node.like(bias / 2));
  return {node.has(bias) ? broadcast(product, node.in(bias), node.symbols()) : product};
}

Outputs packed_matmul(Node& node) {
  Extents shape = node.shape(0);
  along(node, -1, false);
  shape.back() = node.number("N", 0);
  return {{shape, node.in(0).outer}};
}

Outputs einsum(Node& node) {
  std::string equation = node.text("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos || equation.find('.') != std::string::npos)
    fail("has an equation that cannot be followed");
  const std::string letters = equation.substr(arrow + 2);
  const std::vector<std::string_view> terms = split(std::string_view(equation).substr(0, arrow), ',');
  SymbolicTensor result{Extents(letters.size())};
  for (std::size_t i = 0; i < terms.size(); ++i) {
    Extents shape(letters.size());
    for (std::size_t axis = 0; axis < terms[i].size(); ++axis) {
      const std::size_t place = letters.find(terms[i][axis]);
      if (place == std::string::npos || std::ranges::count(terms[i], terms[i][axis]) > 1)
        require_no_rows(node.in(i), axis, axis + 1);
      if (place != std::string::npos)
        shape[place] = dimension(node.shape(i), static_cast<std::int64_t>(axis));
    }
    result = broadcast(result, {shape, node.in(i).outer}, node.symbols());
  }
  return {result};
}

// The length of one axis after a window has slid along it.
Extent windowed(const Node& node, std::size_t axis, const Extent& kernel) {
  const Extent& length = node.shape(0)[axis + 2];
  const auto setting = [&](std::string_view name, std::size_t position, std::int64_t otherwise) {
    const auto list = node.numbers(name);
    return list && position < list->size() ? (*list)[position] : otherwise;
  };
  const std::int64_t stride = setting("strides", axis, 1);
  const std::string padding = node.text("auto_pad");
  Symbols& symbols = node.symbols();
  Extent reach = symbols.difference(kernel, 1) * setting("dilations", axis, 1);
  if (padding.starts_with("SAME")) {
    if (setting("dilations", axis, 1) != 1) return symbols.unknown();
    reach = 0;
  } else if (padding != "VALID") {
    reach = symbols.difference(
        reach, symbols.sum(setting("pads", axis, 0), setting("pads", axis + node.shape(0).size() - 2, 0)));
  }
  if (stride == 1 && reach == 0) return length;
  const std::int64_t room = symbols.difference(length, reach).constant().value_or(0) - 1;
  if (room < 0 || stride <= 0) return symbols.unknown();
  const std::int64_t count = 1 + (room / stride);
  if (room % stride == 0 || node.number("ceil_mode", 0) == 0) return count;
  // Engines differ on a last window that would start in the padding.
  const bool starts_inside = (padding.empty() || padding == "NOTSET") && setting("pads", axis, 0) == 0 &&
                             count * stride < length.constant().value_or(0);
  return starts_inside ? Extent(count + 1) : symbols.unknown();
}

Outputs slide(const Node& node, const Extent& channels, const Extents& kernel) {
  node.require_rows_on(0);
  if (kernel.size() + 2 != node.shape(0).size() || node.number("channels_last", 0) != 0)
    fail("has a window that cannot be followed");
  Extents shape{node.shape(0)[0], channels};
  for (const Extent& size : kernel) shape.push_back(windowed(node, shape.size() - 2, size));
  return {{shape, node.in(0).outer}};
}

Outputs convolution(Node& node) {
  const Extents& weights = node.shape(node.op() == "QLinearConv" ? 3 : 1);
  if (weights.size() < 3) fail("has a window that cannot be followed");
  return slide(node, weights[0], {weights.begin() + 2, weights.end()});
}

// The indices that MaxPool can also give count from the start of the batch.
Outputs pool(Node& node) {
  const auto kernel = node.numbers("kernel_shape").value_or(std::vector<std::int64_t>());
  return slide(node, dimension(node.shape(0), 1), {kernel.begin(), kernel.end()});
}

Outputs global_pool(Node& node) {
  node.require_rows_on(0);
  if (node.number("channels_last", 0) != 0) fail("has a window that cannot be followed");
  Extents shape{dimension(node.shape(0), 0), dimension(node.shape(0), 1)};
  shape.resize(node.shape(0).size());
  return {{shape, node.in(0).outer}};
}

Outputs normalize_each(Node& node) {
  if (node.number("training_mode", 0) != 0 || node.proto().output_size() > 1) fail("works across rows");
  node.require_rows_on(0);
  return {leading(node, std::max<std::size_t>(2, node.shape(0).size()), 0)};
}

Outputs transform_each(Node& node) {
  node.op() == "GridSample" ? node.require_rows_on(0, {0, 1}) : node.require_rows_on(0);
  return {leading(node, 1, std::max<std::size_t>(2, node.shape(0).size()))};
}

Outputs recurrent(Node& node) {
  if (node.number("layout", 0) != 0 || node.shape(0).size() != 3)
    fail("has a layout that cannot be followed");
  const Extent& batch = node.shape(0)[1];
  require_no_rows(node.in(0), 0, 1);
  require_no_rows(node.in(0), 2, 3);
  for (std::size_t i = 1; i < node.input_count(); ++i) {  // the lengths and the first states have a batch
    if (!node.has(i)) continue;
    const bool has_batch = i >= 4 && i <= 6 && batch.has_rows();
    if (has_batch ? dimension(node.shape(i), i == 4 ? 0 : 1) != batch || node.in(i).outer != node.in(0).outer
                  : !node.in(i).is_uniform())
      fail("does not have the rows where it expects its batch");
  }
  const Extent directions = node.text("direction") == "bidirectional" ? 2 : 1;
  const Extent& width = dimension(node.shape(2), -1);
  const SymbolicTensor state{Extents{directions, batch, width}, node.in(0).outer};
  return {{Extents{node.shape(0)[0], directions, batch, width}, node.in(0).outer}, state, state};
}

// ONNX's own takes query, key and value, and a mask that it broadcasts. Microsoft's take them or their
// weights.
Outputs attention(Node& node) {
  const std::size_t rank = node.shape(0).size();
  if (node.op() == "MultiHeadAttention") {
    node.require_rows_on(0, {0, 1, 2, 4, 5, 6, 7});
    return {leading(node, 2, 3), leading(node, 1, 4), leading(node, 1, 4)};
  }
  if (!node.proto().domain().empty()) {
    node.require_rows_on(0, {0, 3, 5});
    if (node.has(4)) fail("has its past's rows on another axis");
    return {leading(node, 2, 3)};
  }
  if (node.has(3) && (node.shape(3).size() < 4 || node.shape(3)[0] == 1)) {
    node.require_rows_on(0, {0, 1, 2, 4, 5, 6});
  } else {
    node.require_rows_on(0, {0, 1, 2, 3, 4, 5, 6});
  }
  return {leading(node, rank - 1, rank), leading(node, 1, 4), leading(node, 1, 4)};
}

Outputs rotary_embedding(Node& node) {
  node.require_rows_on(0, {0, node.proto().domain().empty() ? 3U : 1U});
  return {node.like(0)};
}

Outputs embed_layer_norm(Node& node) {
  const bool shares_positions = node.has(8) && node.in(8).is_uniform() && dimension(node.shape(8), 0) == 1;
  shares_positions ? node.require_rows_on(0, {0, 1, 7}) : node.require_rows_on(0, {0, 1, 7, 8});
  const SymbolicTensor embedded{
      Extents{dimension(node.shape(0), 0), dimension(node.shape(0), 1), dimension(node.shape(2), 1)},
      node.in(0).outer};
  return {embedded, leading(node, 1, 1), embedded};
}

// The models of ai.onnx.ml take a vector for one row of features, so they need a matrix.
Outputs predict(Node& node) {
  if (node.shape(0).size() != 2) fail("takes the rows for one row's features");
  node.require_rows_on(0);
  if (node.op().ends_with("Classifier")) return {leading(node, 1, 1), leading(node, 1, 2)};
  const std::int64_t targets =
      node.op() == "SVMRegressor" ? 1 : node.number("targets", node.number("n_targets", 1));
  return {{Extents{node.shape(0)[0], targets}, node.in(0).outer}};
}

}  // namespace

void add_layer_rules(Rules& rules) {
  add_rule(rules, "Softmax LogSoftmax Hardmax QLinearSoftmax", softmax);
  add_rule(rules, "LpNormalization", [](Node& node) { return along(node, node.number("axis", -1), false); });
  add_rule(rules, "Trilu", [](Node& node) { return along(node, -2, true); });
  add_rule(rules, "LayerNormalization RMSNormalization SimplifiedLayerNormalization", layer_norm);
  add_rule(rules, "SkipLayerNormalization SkipSimplifiedLayerNormalization", skip_layer_norm);
  add_rule(rules, "CumSum", cumulative_sum);
  add_rule(rules, "TopK", top_k);
  add_rule(rules,
           "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
           "ReduceProd ReduceSum ReduceSumSquare",
           reduce);
  add_rule(rules, "FusedMatMul MatMul MatMulInteger QLinearMatMul", matmul);
  add_rule(rules, "FusedGemm Gemm QGemm", gemm);
  add_rule(rules, "MatMulNBits", packed_matmul);
  add_rule(rules, "Einsum", einsum);
  add_rule(rules, "Conv ConvInteger FusedConv QLinearConv", convolution);
  add_rule(rules, "AveragePool LpPool MaxPool QLinearAveragePool", pool);
  add_rule(rules, "GlobalAveragePool GlobalLpPool GlobalMaxPool QLinearGlobalAveragePool", global_pool);
  add_rule(rules, "BatchNormalization GroupNormalization Imputer InstanceNormalization LRN Normalizer Scaler",
           normalize_each);
  add_rule(rules, "ConvTranspose DepthToSpace GridSample SpaceToDepth", transform_each);
  add_rule(rules, "GRU LSTM RNN", recurrent);
  add_rule(rules, "Attention MultiHeadAttention", attention);
  add_rule(rules, "RotaryEmbedding", rotary_embedding);
  add_rule(rules, "EmbedLayerNormalization", embed_layer_norm);
  add_rule(rules,
           "LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsemble "
           "TreeEnsembleClassifier TreeEnsembleRegressor",
           predict);
}

}  // namespace sluice::rows
