#include "formats/onnx/decoder.h"

#include "formats/onnx/graph.h"
#include "formats/onnx/stage.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

constexpr int kLengthAxis = 2;

Language::Attention attention_of(const GraphIndex& index, const std::string& past,
                                 const std::string& present) {
  const int writer = index.producer(present);
  if (writer == GraphIndex::kNoNode)
    fail("the cache {} has no output {} that continues it", quote(past), quote(present));
  const onnx::NodeProto& node = index.graph().node(writer);
  if (node.op_type() == "GroupQueryAttention" && std::ranges::count(node.input(), past) > 0)
    return Language::Attention::kGroupQuery;
  const onnx::AttributeProto* axis = find_attribute(node, "axis");
  if (node.op_type() == "Concat" && node.input(0) == past && axis != nullptr &&
      (axis->i() + 4) % 4 == kLengthAxis)
    return Language::Attention::kConcatenated;
  fail(
      "its cache {} is updated by {}, a kind of attention that Sluice does not know; export it with ONNX "
      "Runtime GenAI's builder or with optimum",
      quote(past), quote(node.op_type()));
}

void require_known_input(const TensorSpec& input) {
  if (input.name != kTokensInput && input.name != kMaskInput && input.name != kPositionsInput) {
    fail("its input {} is none that Sluice can fill in; export a decoder that takes {}, {}, {} and a cache",
         quote(input.name), kTokensInput, kMaskInput, kPositionsInput);
  }
  if (input.type != DataType::kInt64 && input.type != DataType::kInt32)
    fail("its input {} is {}, and not of integers", quote(input.name), describe(input));
}

// Whether each position of the node's output comes from that of its first input alone.
bool keeps_positions(const onnx::NodeProto& node, const NameSet& weights, const GraphIndex& index) {
  static const NameSet operators{"MatMul", "MatMulNBits", "Add", "Mul", "Div", "Tanh", "Cast", "Identity"};
  const auto is_constant = [&](const std::string& name) {
    const int producer = index.producer(name);
    return name.empty() || weights.contains(name) ||
           (producer != GraphIndex::kNoNode && index.reads(producer).empty());
  };
  return operators.contains(std::string(node.op_type())) &&
         std::all_of(node.input().begin() + 1, node.input().end(), is_constant);
}

// The projection takes a fifth of a small model's time, and a prompt needs it for one position.
void project_last_position(onnx::GraphProto& graph) {
  const std::string logits(kLogitsOutput);
  const std::string inner = "sluice.last_position";
  NameSet shortened;
  int first = GraphIndex::kNoNode;
  {
    const GraphIndex index(graph);
    const NameSet weights = initializer_names(graph);
    for (std::string tensor = logits; first == GraphIndex::kNoNode;) {
      const int node = index.producer(tensor);
      if (node == GraphIndex::kNoNode || index.consumers(tensor).size() != (tensor == logits ? 0 : 1) ||
          !keeps_positions(graph.node(node), weights, index))
        return;  // the sampler then takes the last of all positions
      shortened.insert(tensor);
      tensor = graph.node(node).input(0);
      if (graph.node(node).op_type().starts_with("MatMul")) first = node;
    }
  }
  onnx::NodeProto slice;
  slice.set_op_type("Slice");
  slice.add_input(graph.node(first).input(0));
  slice.add_output(inner);
  for (const auto& [name, value] :
       {std::pair<const char*, std::int64_t>{".start", -1}, {".end", INT64_MAX}, {".axis", -2}}) {
    onnx::TensorProto& bound = *graph.add_initializer();
    bound.set_name(inner + name);
    bound.set_data_type(onnx::TensorProto::INT64);
    bound.add_dims(1);
    bound.add_int64_data(value);
    slice.add_input(bound.name());
  }
  graph.mutable_node(first)->set_input(0, inner);
  *graph.add_node() = std::move(slice);
  erase_from(*graph.mutable_value_info(),
             [&](const auto& value) { return shortened.contains(std::string(value.name())); });
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    auto& dims = *output.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
    if (output.name() == logits) dims[1].set_dim_value(1);
  }
}

}  // namespace

OnnxDecoder read_decoder(OnnxModel model) {
  onnx::GraphProto& graph = *model.proto.mutable_graph();
  const Signature signature = signature_of(model.proto);
  const auto logits = index_of(signature.outputs, kLogitsOutput);
  if (!logits || signature.outputs[*logits].dims.value_or(std::vector<Dim>()).size() != 3 ||
      !is_floating(signature.outputs[*logits].type))
    fail("it has no output {} of [batch, length, vocabulary], so it is no decoder", kLogitsOutput);

  OnnxDecoder decoder;
  NameSet outputs{std::string(kLogitsOutput)};
  std::set<Language::Attention> kinds;
  const GraphIndex index(graph);
  for (const TensorSpec& input : signature.inputs) {
    if (const auto present = present_of(input.name)) {
      kinds.insert(attention_of(index, input.name, *present));
      token_bytes_of(input);
      outputs.insert(decoder.cache[input.name] = *present);
    } else if (!input.optional) {
      require_known_input(input);
    }
  }
  if (kinds.empty() || !index_of(signature.inputs, kTokensInput))
    fail("it lacks {} or a cache; export it for text-generation-with-past", kTokensInput);
  if (kinds.size() > 1) fail("its layers mix GroupQueryAttention with Concat; export it with one of them");
  decoder.attention = *kinds.begin();

  // Without positions, padding may count as text. A branch, as for long rotary tables, is taken by a whole
  // batch.
  const bool has_positions =
      decoder.attention == Language::Attention::kGroupQuery || index_of(signature.inputs, kPositionsInput);
  decoder.batches = has_positions && index_of(signature.inputs, kMaskInput) &&
                    signature.inputs[find_input(signature, kTokensInput)]
                        .dims.value_or(std::vector<Dim>(1))
                        .at(0)
                        .dynamic() &&
                    std::ranges::count(graph.node(), "If", &onnx::NodeProto::op_type) == 0;

  erase_from(*graph.mutable_output(),
             [&](const auto& output) { return !outputs.contains(std::string(output.name())); });
  project_last_position(graph);
  decoder.model = make_onnx_stage(std::move(model));
  return decoder;
}

void fix_head_sizes(onnx::GraphProto& graph) {
  std::map<std::string, std::int64_t, std::less<>> sizes;  // by cache
  for (const onnx::NodeProto& node : graph.node()) {
    const onnx::AttributeProto* heads =
        node.op_type() == "GroupQueryAttention" ? find_attribute(node, "num_heads") : nullptr;
    if (heads == nullptr || heads->i() <= 0 || node.input_size() < 5 || node.output_size() < 3) continue;
    const auto result = std::ranges::find(graph.value_info(), node.output(0), &onnx::ValueInfoProto::name);
    if (result == graph.value_info().end() || result->type().tensor_type().shape().dim_size() != 3) continue;
    for (const std::string& name : {node.input(3), node.input(4), node.output(1), node.output(2)})
      sizes[name] = result->type().tensor_type().shape().dim(2).dim_value() / heads->i();
  }
  for (auto* values : {graph.mutable_input(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& value : *values) {
      const auto size = sizes.find(value.name());
      const onnx::TensorShapeProto& shape = value.type().tensor_type().shape();
      if (size != sizes.end() && size->second > 0 && shape.dim_size() == 4 && !shape.dim(3).has_dim_value())
        value.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim(3)->set_dim_value(
            size->second);
    }
  }
}

}  // namespace sluice
