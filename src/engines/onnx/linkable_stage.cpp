#include "engines/onnx/linkable_stage.h"

#include <algorithm>

#include "core/log.h"
#include "engines/onnx/layout_edits.h"
#include "engines/onnx/session.h"
#include "engines/onnx/stage.h"
#include "engines/onnx/types.h"

namespace sluice {
namespace {

using Kind = NativeLayout::Kind;

// The native layout that a tensor like this could have.
std::optional<Kind> native_kind_of(const TensorSpec& spec) {
  if (spec.optional || (spec.dims && spec.dims->size() != 4)) return std::nullopt;
  if (spec.type == DataType::kFloat32) return Kind::kBlocked;
  if (spec.type == DataType::kUint8 || spec.type == DataType::kInt8) return Kind::kChannelsLast;
  return std::nullopt;
}

bool can_take(const TensorSpec& input, NativeLayout layout) {
  if (native_kind_of(input) != layout.kind) return false;
  return layout.kind != Kind::kBlocked ||
         compatible(input, {.dims = std::vector<Dim>{{}, {layout.channels}, {}, {}}});
}

bool may_make_native(const OnnxStage& stage) {
  const auto is_image = [](const TensorSpec& output) { return native_kind_of(output).has_value(); };
  const auto has_layout = [](const onnx::NodeProto& node) {
    return node.op_type().ends_with("Conv") || node.op_type().ends_with("Pool");
  };
  return std::ranges::any_of(stage.signature().outputs, is_image) &&
         std::ranges::any_of(stage.model().proto.graph().node(), has_layout);
}

class OnnxLinkableStage final : public LinkableStage {
 public:
  OnnxLinkableStage(const OnnxStage& stage, Offers accepted)
      : signature_(stage.signature()), accepted_(std::move(accepted)), model_(stage.model()) {
    for (const auto& [input, layout] : accepted_) {
      add_stand_in(graph(), signature_.inputs[input].name, layout);
    }
    list_initializers_if_required(model_.proto);
    model_ = optimize_for_this_cpu(model_);
    for (const auto& [input, layout] : accepted_) {
      remove_stand_in(graph(), signature_.inputs[input].name, layout);
    }
    if (signature_of(model_.proto).inputs.size() != signature_.inputs.size()) {
      fail("the engine dropped an input");
    }

    const GraphIndex index(graph());
    for (std::size_t i = 0; i < signature_.outputs.size(); ++i) {
      const auto native = find_native_form(index, signature_.outputs[i].name);
      if (native && native->layout.kind == native_kind_of(signature_.outputs[i])) {
        offered_.emplace(i, *native);
      }
    }
  }

  bool accepted(std::size_t input) const override { return accepted_.contains(input); }

  std::optional<NativeLayout> offer(std::size_t output) const override {
    const auto found = offered_.find(output);
    return found == offered_.end() ? std::nullopt : std::optional(found->second.layout);
  }

  std::shared_ptr<const StageModel> finish(const std::vector<Output>& outputs) const override {
    OnnxModel model = model_;
    model.proto.mutable_graph()->clear_output();
    for (const auto [index, native] : outputs) {
      onnx::ValueInfoProto& output = *model.proto.mutable_graph()->add_output();
      output = *std::ranges::find(model_.proto.graph().output(), signature_.outputs[index].name,
                                  &onnx::ValueInfoProto::name);
      if (!native) continue;
      output.set_name(offered_.at(index).name);
      output.mutable_type()->mutable_tensor_type()->clear_shape();
    }
    remove_dead_nodes(*model.proto.mutable_graph());
    return std::make_shared<OnnxStage>(std::move(model), true);
  }

 private:
  onnx::GraphProto& graph() { return *model_.proto.mutable_graph(); }

  Signature signature_;
  Offers accepted_;
  OnnxModel model_;
  std::map<std::size_t, NativeTensor> offered_;
};

}  // namespace

std::unique_ptr<LinkableStage> LinkableStage::prepare(const StageModel& stage, const Offers& offers) {
  const auto* onnx_stage = dynamic_cast<const OnnxStage*>(stage.loaded() ? stage.loaded().get() : &stage);
  if (onnx_stage == nullptr) return nullptr;
  Offers accepted = offers;
  std::erase_if(accepted, [&](const auto& offer) {
    return !can_take(stage.signature().inputs[offer.first], offer.second);
  });
  if (accepted.empty() && !may_make_native(*onnx_stage)) return nullptr;
  try {
    return std::make_unique<OnnxLinkableStage>(*onnx_stage, std::move(accepted));
  } catch (const Error& error) {
    log::warning("a stage will exchange its images in the plain layout, which is slower: {}", error.what());
    return nullptr;
  }
}

}  // namespace sluice
