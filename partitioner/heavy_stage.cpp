#include "partitioner/heavy_stage.h"

#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "partitioner/gpu_times.h"
#include "pipeline/resolve.h"
#include "profiler/crossings.h"

namespace sluice {
namespace {

bool can_cut(const Stage& stage) {
  return can_read(*stage.model) && engine_for(*stage.model).can_cut();
}

std::size_t slowest_to_cut(const Pipeline& placed, const TensorList& request) {
  const History history = pass_one_by_one(placed, request);
  const auto time_of = [&](std::size_t stage) {
    return can_cut(placed.stages[stage]) ? least_seconds(history.stages[stage]) : -1;
  };
  return std::ranges::max(std::views::iota(std::size_t{0}, placed.stages.size()), {}, time_of);
}

}  // namespace

std::vector<StageToCut> stages_to_cut(const Source& source, const PartitionOptions& options) {
  const Pipeline& pipeline = source.pipeline;
  if (std::ranges::none_of(pipeline.stages, can_cut))
    fail(ErrorCode::kUsage, "{} has no stage that can be cut; only ONNX and TVM stages can",
         source.path.string());
  const Baseline baseline(pipeline, options, options.devices);
  const Pipeline placed = baseline.on_cpus(pipeline, baseline.core());
  const TensorList request = arrange_inputs(pipeline.signature, baseline.sample().inputs);
  const std::size_t slowest = slowest_to_cut(placed, request);

  std::map<std::size_t, PartitionOptions> chosen;
  if (options.cuts.empty()) chosen[slowest].stages = options.stages.value_or(0) + 1 - pipeline.stages.size();
  for (const std::string& cut : options.cuts) {
    const std::size_t dot = cut.find('.');
    const auto named =
        dot != std::string::npos ? index_of(pipeline.stages, cut.substr(0, dot)) : std::nullopt;
    chosen[named.value_or(slowest)].cuts.push_back(named ? cut.substr(dot + 1) : cut);
  }

  const std::map<Port, Tensor> crossings = capture_crossings(placed, request);
  std::vector<StageToCut> stages;
  for (auto& [index, own] : chosen | std::views::reverse) {
    const Stage& stage = pipeline.stages[index];
    log::info("cutting stage {}", quote(stage.name));
    for (const auto& [input, port] : stage.bindings) {
      if (const Tensor& tensor = crossings.at(port); tensor.present())
        own.sample.tensors.push_back({stage.model->signature().inputs[input].name, tensor});
    }
    own.contiguous = true;
    own.replicas = false;
    stages.push_back({index, {.path = source.path, .pipeline = single_stage(stage.model, stage.where)}, own});
    add_states(stages.back().source.pipeline, state_names_of(pipeline, index));
  }
  return stages;
}

}  // namespace sluice
