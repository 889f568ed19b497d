#include "engines/onnx/blocked_stage.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "engines/onnx/graph.h"
#include "engines/onnx/session.h"
#include "engines/onnx/stage.h"

namespace sluice {
namespace {

using Offers = std::map<std::size_t, std::int64_t>;

constexpr std::string_view kBlockedDomain = "com.microsoft.nchwc";
constexpr int kRank = 4;
constexpr int kChannelAxis = 1;

std::string anchor_name(const std::string& input) {
  return "sluice/anchor/" + input;
}

bool can_take(const TensorSpec& input, std::int64_t channels) {
  const TensorSpec image{.dims = std::vector<Dim>{{}, {channels}, {}, {}}};
  return !input.optional && compatible(input, image);
}

bool may_make_blocked(const OnnxStage& stage) {
  const auto is_image = [](const TensorSpec& output) {
    return compatible(output, {.dims = std::vector<Dim>(kRank)});
  };
  const auto starts_blocking = [](const onnx::NodeProto& node) {
    return node.op_type() == "Conv" || node.op_type() == "FusedConv" || node.op_type().ends_with("Pool");
  };
  return std::ranges::any_of(stage.signature().outputs, is_image) &&
         std::ranges::any_of(stage.model().proto.graph().node(), starts_blocking);
}

void set_channels(onnx::ValueInfoProto& image, std::int64_t channels) {
  onnx::TensorShapeProto& shape = *image.mutable_type()->mutable_tensor_type()->mutable_shape();
  while (shape.dim_size() < kRank) shape.add_dim();
  shape.mutable_dim(kChannelAxis)->set_dim_value(channels);
}

// Makes `input` the result of a 1x1 convolution. It also becomes an output of the graph, so that nothing
// fuses into that convolution, and a reorder marks its result.
void add_anchor(onnx::GraphProto& graph, const std::string& input, std::int64_t channels) {
  onnx::ValueInfoProto& declared =
      *std::ranges::find(*graph.mutable_input(), input, &onnx::ValueInfoProto::name);
  set_channels(declared, channels);
  if (std::ranges::count(graph.output(), input, &onnx::ValueInfoProto::name) == 0)
    *graph.add_output() = declared;
  declared.set_name(anchor_name(input));
  set_channels(declared, 1);

  onnx::TensorProto& filters = *graph.add_initializer();
  filters.set_name(declared.name() + "/filters");
  filters.set_data_type(onnx::TensorProto::FLOAT);
  for (const std::int64_t size : Shape{channels, 1, 1, 1}) filters.add_dims(size);
  filters.mutable_raw_data()->assign(channels * sizeof(float), '\0');

  onnx::NodeProto& conv = *graph.add_node();
  conv.set_op_type("Conv");
  conv.add_input(declared.name());
  conv.add_input(filters.name());
  conv.add_output(input);
}

// The node that makes the plain `tensor` from its blocked form, if that is how it is made.
const onnx::NodeProto* find_reorder(const GraphIndex& index, const std::string& tensor) {
  const int producer = index.producer(tensor);
  if (producer == GraphIndex::kNoNode) return nullptr;
  const onnx::NodeProto& node = index.graph().node(producer);
  if (node.domain() != kBlockedDomain || node.op_type() != "ReorderOutput") return nullptr;
  const onnx::AttributeProto* transposes = find_attribute(node, "channels_last");
  return transposes != nullptr && transposes->i() != 0 ? nullptr : &node;
}

// Makes the anchor's blocked result an input of the graph. Throws if the engine changed the anchor.
void remove_anchor(onnx::GraphProto& graph, const std::string& input) {
  const GraphIndex index(graph);
  const onnx::NodeProto* reorder = find_reorder(index, input);
  const int position = reorder != nullptr ? index.producer(reorder->input(0)) : GraphIndex::kNoNode;
  if (position == GraphIndex::kNoNode) fail("input {} stayed plain", quote(input));
  const onnx::NodeProto& conv = graph.node(position);
  const auto filters = conv.input_size() == 2
                           ? std::ranges::find(graph.initializer(), conv.input(1), &onnx::TensorProto::name)
                           : graph.initializer().end();
  if (filters == graph.initializer().end() || conv.input(0) != anchor_name(input) ||
      find_attribute(conv, "activation") != nullptr) {
    fail("a node was fused into the anchor of input {}", quote(input));
  }
  onnx::ValueInfoProto& declared =
      *std::ranges::find(*graph.mutable_input(), conv.input(0), &onnx::ValueInfoProto::name);
  declared.set_name(conv.output(0));
  set_channels(declared, filters->dims(0));  // padded to whole blocks
  graph.mutable_node()->DeleteSubrange(position, 1);
}

class OnnxBlockedStage final : public BlockedStage {
 public:
  OnnxBlockedStage(const OnnxStage& stage, Offers taken)
      : signature_(stage.signature()), taken_(std::move(taken)) {
    OnnxModel anchored = stage.model();
    for (const auto& [input, channels] : taken_) {
      add_anchor(*anchored.proto.mutable_graph(), signature_.inputs[input].name, channels);
    }
    list_initializers_if_required(anchored.proto);
    model_ = optimize_for_this_cpu(anchored);
    for (const auto& [input, channels] : taken_)
      remove_anchor(*model_.proto.mutable_graph(), signature_.inputs[input].name);
    if (OnnxStage(model_).signature().inputs.size() != signature_.inputs.size())
      fail("the engine dropped an input");

    const GraphIndex index(model_.proto.graph());
    for (std::size_t output = 0; output < signature_.outputs.size(); ++output) {
      const onnx::NodeProto* reorder = find_reorder(index, signature_.outputs[output].name);
      if (reorder != nullptr)
        offered_[output] = {reorder->input(0), find_attribute(*reorder, "channels")->i()};
    }
  }

  bool takes_blocked(std::size_t input) const override { return taken_.contains(input); }

  std::optional<std::int64_t> offer(std::size_t output) const override {
    const auto found = offered_.find(output);
    return found == offered_.end() ? std::nullopt : std::optional(found->second.channels);
  }

  std::shared_ptr<const StageModel> finish(const std::vector<Output>& outputs) const override {
    OnnxModel model = model_;
    onnx::GraphProto& graph = *model.proto.mutable_graph();
    graph.clear_output();
    for (const auto [index, blocked] : outputs) {
      onnx::ValueInfoProto& output = *graph.add_output();
      if (blocked) {
        output.set_name(offered_.at(index).tensor);
        output.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
      } else {
        output = *std::ranges::find(model_.proto.graph().output(), signature_.outputs[index].name,
                                    &onnx::ValueInfoProto::name);
      }
    }
    remove_dead_nodes(graph);
    return std::make_shared<OnnxStage>(std::move(model), true);
  }

 private:
  struct BlockedTensor {
    std::string tensor;
    std::int64_t channels = 0;
  };

  Signature signature_;
  Offers taken_;
  OnnxModel model_;
  std::map<std::size_t, BlockedTensor> offered_;
};

}  // namespace

std::unique_ptr<BlockedStage> BlockedStage::prepare(const StageModel& stage, const Offers& offers) {
  const auto* onnx_stage = dynamic_cast<const OnnxStage*>(&stage);
  if (onnx_stage == nullptr) return nullptr;
  Offers taken = offers;
  std::erase_if(taken, [&](const auto& offer) {
    return !can_take(stage.signature().inputs[offer.first], offer.second);
  });
  if (taken.empty() && !may_make_blocked(*onnx_stage)) return nullptr;
  try {
    return std::make_unique<OnnxBlockedStage>(*onnx_stage, std::move(taken));
  } catch (const Error& error) {
    log::warning("a stage will exchange its images in the plain layout, which is slower: {}", error.what());
    return nullptr;
  }
}

}  // namespace sluice
