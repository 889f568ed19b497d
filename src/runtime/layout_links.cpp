#include "runtime/layout_links.h"

#include <algorithm>

#include "core/log.h"
#include "engines/onnx/linkable_stage.h"

namespace sluice {
namespace {

using LinkableStages = std::vector<std::unique_ptr<LinkableStage>>;  // null where a stage stays as it is

// In pipeline order, since what a stage can offer depends on what it is offered.
LinkableStages prepare_stages(const Pipeline& pipeline) {
  LinkableStages prepared;
  for (const Stage& stage : pipeline.stages) {
    LinkableStage::Offers offers;
    for (const auto& [input, source] : stage.bindings) {
      if (source.from_request() || !prepared[source.stage]) continue;
      if (const auto layout = prepared[source.stage]->offer(source.index)) offers[input] = *layout;
    }
    const bool on_cpus = std::ranges::all_of(stage.devices, &Device::is_cpu);
    prepared.push_back(on_cpus ? LinkableStage::prepare(*stage.model, offers) : nullptr);
  }
  return prepared;
}

}  // namespace

Pipeline link_layouts(Pipeline pipeline) {
  if (pipeline.stages.size() == 1) return pipeline;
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
