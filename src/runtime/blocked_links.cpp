#include "runtime/blocked_links.h"

#include <algorithm>

#include "core/log.h"
#include "engines/onnx/blocked_stage.h"

namespace sluice {
namespace {

using BlockedStages = std::vector<std::unique_ptr<BlockedStage>>;  // null where a stage stays as it is

// In pipeline order, since what a stage can offer depends on what it is offered.
BlockedStages prepare_stages(const Pipeline& pipeline) {
  BlockedStages prepared;
  for (const Stage& stage : pipeline.stages) {
    std::map<std::size_t, std::int64_t> offers;
    for (const auto& [input, source] : stage.bindings) {
      if (source.from_request() || !prepared[source.stage]) continue;
      if (const auto channels = prepared[source.stage]->offer(source.index)) offers[input] = *channels;
    }
    prepared.push_back(BlockedStage::prepare(*stage.model, offers));
  }
  return prepared;
}

}  // namespace

Pipeline link_blocked_layouts(Pipeline pipeline) {
  if (pipeline.stages.size() == 1) return pipeline;
  const BlockedStages prepared = prepare_stages(pipeline);

  // A prepared stage gives each output in the forms that its readers want, and no others.
  std::vector<std::vector<BlockedStage::Output>> wanted(prepared.size());
  const auto want = [&](Port& port, bool blocked) {
    if (port.from_request() || !prepared[port.stage]) return;
    if (blocked) log::debug("{} crosses in the blocked layout", pipeline.name_of(port));
    auto& outputs = wanted[port.stage];
    const BlockedStage::Output output{port.index, blocked};
    port.index = std::ranges::find(outputs, output) - outputs.begin();
    if (port.index == outputs.size()) outputs.push_back(output);
  };
  for (std::size_t i = 0; i < prepared.size(); ++i) {
    for (auto& [input, source] : pipeline.stages[i].bindings)
      want(source, prepared[i] && prepared[i]->takes_blocked(input));
  }
  for (Port& output : pipeline.outputs) want(output, false);

  for (std::size_t i = 0; i < prepared.size(); ++i) {
    if (wanted[i].empty()) wanted[i].emplace_back();  // a stage that nobody reads still needs an output
    if (prepared[i]) pipeline.stages[i].model = prepared[i]->finish(wanted[i]);
  }
  return pipeline;
}

}  // namespace sluice
