#include "engines/onnxruntime/layout_edits.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace sluice {
namespace {

using Kind = NativeLayout::Kind;

constexpr int kRank = 4;
constexpr int kChannelAxis = 1;
constexpr std::array<std::int64_t, kRank> kChannelsLastToPlain{0, 3, 1, 2};

std::string stand_in_input(const std::string& input) {
  return input + " (in the engine's layout)";  // shows in the engine's errors
}

onnx::ValueInfoProto& find_input(onnx::GraphProto& graph, const std::string& name) {
  return *std::ranges::find(*graph.mutable_input(), name, &onnx::ValueInfoProto::name);
}

auto& image_dims(onnx::ValueInfoProto& image) {
  auto& dims = *image.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
  while (dims.size() < kRank) dims.Add();
  return dims;
}

onnx::NodeProto& add_producer(onnx::GraphProto& graph, const std::string& op, const std::string& input) {
  find_input(graph, input).set_name(stand_in_input(input));
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.add_input(stand_in_input(input));
  node.add_output(input);
  return node;
}

// No standard operator makes a blocked image, but the engine blocks a convolution's result. That result also
// becomes an output of the graph, so that nothing fuses into the convolution, and a conversion marks it.
void add_convolution(onnx::GraphProto& graph, const std::string& input, std::int64_t channels) {
  onnx::ValueInfoProto& declared = find_input(graph, input);
  image_dims(declared)[kChannelAxis].set_dim_value(channels);
  if (std::ranges::count(graph.output(), input, &onnx::ValueInfoProto::name) == 0) {
    *graph.add_output() = declared;
  }
  image_dims(declared)[kChannelAxis].set_dim_value(1);

  onnx::TensorProto& filters = *graph.add_initializer();
  filters.set_name(stand_in_input(input) + "/filters");
  filters.set_data_type(onnx::TensorProto::FLOAT);
  for (int axis = 0; axis < kRank; ++axis) filters.add_dims(axis == 0 ? channels : 1);
  filters.mutable_raw_data()->assign(channels * sizeof(float), '\0');
  add_producer(graph, "Conv", input).add_input(filters.name());
}

// A real conversion, which the engine cancels against its own.
void add_transpose(onnx::GraphProto& graph, const std::string& input) {
  auto& dims = image_dims(find_input(graph, input));
  for (int axis = kChannelAxis; axis + 1 < kRank; ++axis) dims.SwapElements(axis, axis + 1);
  onnx::AttributeProto& order = *add_producer(graph, "Transpose", input).add_attribute();
  order.set_name("perm");
  order.set_type(onnx::AttributeProto::INTS);
  order.mutable_ints()->Assign(kChannelsLastToPlain.begin(), kChannelsLastToPlain.end());
}

void remove_convolution(onnx::GraphProto& graph, const std::string& input) {
  const GraphIndex index(graph);
  const auto blocked = find_native_form(index, input);
  const int position = blocked ? index.producer(blocked->name) : GraphIndex::kNoNode;
  if (position == GraphIndex::kNoNode) fail("input {} stayed plain", quote(input));
  const onnx::NodeProto& conv = graph.node(position);
  const auto& weights = graph.initializer();
  const auto filters = conv.input_size() == 2
                           ? std::ranges::find(weights, conv.input(1), &onnx::TensorProto::name)
                           : weights.end();
  if (filters == weights.end() || conv.input(0) != stand_in_input(input) ||
      find_attribute(conv, "activation") != nullptr) {
    fail("a node was fused into the stand-in for input {}", quote(input));
  }
  const std::string name = conv.input(0);
  const std::string result = conv.output(0);
  image_dims(find_input(graph, name))[kChannelAxis].set_dim_value(
      filters->dims(0));  // padded to whole blocks
  graph.mutable_node()->DeleteSubrange(position, 1);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    std::ranges::replace(*node.mutable_input(), result, name);
  }
}

}  // namespace

void add_stand_in(onnx::GraphProto& graph, const std::string& input, NativeLayout layout) {
  if (layout.kind == Kind::kBlocked) {
    add_convolution(graph, input, layout.channels);
  } else {
    add_transpose(graph, input);
  }
}

void remove_stand_in(onnx::GraphProto& graph, const std::string& input, NativeLayout layout) {
  if (layout.kind == Kind::kBlocked) remove_convolution(graph, input);
}

std::optional<NativeTensor> find_native_form(const GraphIndex& index, const std::string& tensor) {
  const int producer = index.producer(tensor);
  if (producer == GraphIndex::kNoNode) return std::nullopt;
  const onnx::NodeProto& node = index.graph().node(producer);
  if (node.domain() == "com.microsoft.nchwc" && node.op_type() == "ReorderOutput") {
    const onnx::AttributeProto* transposes = find_attribute(node, "channels_last");
    if (transposes != nullptr && transposes->i() != 0) return std::nullopt;
    return NativeTensor{node.input(0), {Kind::kBlocked, find_attribute(node, "channels")->i()}};
  }
  const onnx::AttributeProto* order = node.op_type() == "Transpose" ? find_attribute(node, "perm") : nullptr;
  if (order == nullptr || !std::ranges::equal(order->ints(), kChannelsLastToPlain)) return std::nullopt;
  return NativeTensor{node.input(0), {Kind::kChannelsLast}};
}

}  // namespace sluice
