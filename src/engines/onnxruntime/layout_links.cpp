#include <algorithm>
#include <map>

#include "base/log.h"
#include "engines/onnxruntime/layout_edits.h"
#include "engines/onnxruntime/parts.h"
#include "engines/onnxruntime/session.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/stage.h"
#include "formats/onnx/types.h"

namespace sluice {
namespace {

using Kind = NativeLayout::Kind;
using Offers = std::map<std::size_t, NativeLayout>;  // by input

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

// An ONNX stage, optimised for this CPU, on its way to exchanging images with its neighbours in native
// layouts. The result depends on the CPU, and is never stored.
class LinkableStage {
 public:
  struct Output {
    std::size_t index = 0;  // in the original signature
    bool native = false;
    bool operator==(const Output&) const = default;
  };

  LinkableStage(const OnnxStage& stage, Offers accepted)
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

  // Whether the input must now arrive in the layout that was offered.
  bool accepted(std::size_t input) const { return accepted_.contains(input); }

  // The layout in which an output can be had without a conversion.
  std::optional<NativeLayout> offer(std::size_t output) const {
    const auto found = offered_.find(output);
    return found == offered_.end() ? std::nullopt : std::optional(found->second.layout);
  }

  // A stage with these outputs, and the original's inputs in their order.
  ModelPtr finish(const std::vector<Output>& outputs) const {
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
    return std::make_shared<OnnxStage>(std::move(model));
  }

 private:
  onnx::GraphProto& graph() { return *model_.proto.mutable_graph(); }

  Signature signature_;
  Offers accepted_;
  OnnxModel model_;
  std::map<std::size_t, NativeTensor> offered_;
};

// Null if the stage is not ONNX, or could neither take nor make a native layout.
std::unique_ptr<LinkableStage> prepare_stage(const Model& stage, Offers offers) {
  const auto* onnx_stage = dynamic_cast<const OnnxStage*>(&stage.contents());
  if (onnx_stage == nullptr) return nullptr;
  std::erase_if(offers, [&](const auto& offer) {
    return !can_take(stage.signature().inputs[offer.first], offer.second);
  });
  if (offers.empty() && !may_make_native(*onnx_stage)) return nullptr;
  try {
    return std::make_unique<LinkableStage>(*onnx_stage, std::move(offers));
  } catch (const Error& error) {
    log::warning("a stage will exchange its images in the plain layout, which is slower: {}", error.what());
    return nullptr;
  }
}

using LinkableStages = std::vector<std::unique_ptr<LinkableStage>>;  // null where a stage stays as it is

// Goes in pipeline order, since what a stage can offer depends on what it is offered.
LinkableStages prepare_stages(const Pipeline& pipeline) {
  LinkableStages prepared;
  for (const Stage& stage : pipeline.stages) {
    Offers offers;
    for (const auto& [input, source] : stage.bindings) {
      if (source.from_request() || !prepared[source.stage]) continue;
      if (const auto layout = prepared[source.stage]->offer(source.index)) offers[input] = *layout;
    }
    const bool is_ours =
        std::ranges::all_of(stage.devices, &Device::is_cpu) &&
        (stage.compute.engine.empty() || stage.compute.engine == onnxruntime_engine().name());
    prepared.push_back(is_ours ? prepare_stage(*stage.model, std::move(offers)) : nullptr);
  }
  return prepared;
}

}  // namespace

Pipeline link_layouts(Pipeline pipeline) {
  if (pipeline.stages.size() == 1 || pipeline.piece_bytes > 0) return pipeline;
  const LinkableStages prepared = prepare_stages(pipeline);

  // A prepared stage gives each output in the forms that its readers want, and no others.
  std::vector<std::vector<LinkableStage::Output>> wanted(prepared.size());
  const auto want = [&](Port& port, bool native) {
    if (port.from_request() || !prepared[port.stage]) return;
    if (native) log::debug("{} crosses in the engine's own layout", pipeline.name_of(port));
    auto& outputs = wanted[port.stage];
    const LinkableStage::Output output{port.index, native};
    port.index = std::ranges::find(outputs, output) - outputs.begin();
    if (port.index == outputs.size()) outputs.push_back(output);
  };
  for (std::size_t i = 0; i < prepared.size(); ++i) {
    for (auto& [input, source] : pipeline.stages[i].bindings) {
      want(source, prepared[i] && prepared[i]->accepted(input));
    }
  }
  for (Port& output : pipeline.outputs) want(output, false);

  for (std::size_t i = 0; i < prepared.size(); ++i) {
    if (wanted[i].empty()) wanted[i].emplace_back();  // a stage that nobody reads still needs an output
    if (prepared[i]) pipeline.stages[i].model = prepared[i]->finish(wanted[i]);
  }
  return pipeline;
}

}  // namespace sluice
