#include "deployment/opened_model.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "platform/machine.h"
#include "sites/worker/serialize.h"
#include "tensor/npz.h"

namespace sluice {
namespace {

constexpr std::size_t kMostInlineReplicas = 8;  // as many as there may be network threads

// An export's cores suit it alone on the machine that wrote it, so only a pipeline file's count as chosen.
bool has_chosen_devices(const Source& source) {
  return source.kind == Source::Kind::kPipelineFile;
}

bool may_use_more_than_cores(const Pipeline& pipeline) {
  const auto has_gpu = [](const Stage& stage) { return !gpus_among(stage.devices).empty(); };
  return pipeline.has_remote_replica() || std::ranges::any_of(pipeline.stages, has_gpu) ||
         !gpus_for(pipeline, {}).empty();
}

}  // namespace

std::optional<std::string> reason_to_run_inline(const Source& source, const ModelConfig& config) {
  const PartitionOptions& options = config.partition;
  if (!options.devices.empty() || options.stages || !options.cuts.empty() || options.sets_limits() ||
      config.max_memory)
    return std::nullopt;
  const auto is_binding = [&](const Device& device) {
    return has_chosen_devices(source) || device.cpus().size() != 1;
  };
  Clock::duration worst_case{};
  for (const Stage& stage : source.pipeline.stages) {
    if (std::ranges::any_of(stage.devices, is_binding)) return std::nullopt;
    const std::optional<Clock::duration> time = engine_for(*stage.model).worst_case_time(*stage.model);
    worst_case += time.value_or(config.inline_budget);
    if (worst_case >= config.inline_budget) return std::nullopt;
  }
  return fmt::format(
      "it runs inline, where each request is read: no input can harm it, or make it take much over {:.0f} us",
      std::ceil(1e6 * seconds_of(worst_case)));
}

OpenedModel::OpenedModel(const ModelConfig& config)
    : OpenedModel(config, open_source(config.source, config.opening, Snapshot::Mode::kCopy)) {}

OpenedModel::OpenedModel(ModelConfig config, Source source)
    : config_(std::move(config)),
      source_(std::move(source)),
      inline_reason_(reason_to_run_inline(source_, config_)) {
  if (source_.pipeline.has_remote_replica() &&
      !std::ranges::all_of(config_.partition.devices, &Device::is_remote)) {
    for (const Stage& stage : source_.pipeline.stages) can_read(*stage.model);  // it may be moved here
    if (source_.snapshot->is_stale())
      fail("the files of {} changed while they were read; try again", source_.path.string());
  }
  if (config_.sample.empty()) return;
  config_.partition.sample.tensors = read_npz(config_.sample);
  source_.snapshot->take(config_.sample);  // so that a reload sees it change
}

CoreNeeds OpenedModel::core_needs() const {
  if (inline_reason_) return {};
  if (!config_.partition.devices.empty()) return {cpus_of(config_.partition.devices)};
  if (!has_chosen_devices(source_)) return {.wants_a_share = true};
  std::vector<Device> devices;
  bool has_unplaced = false;
  for (const Stage& stage : source_.pipeline.stages) {
    devices.insert(devices.end(), stage.devices.begin(), stage.devices.end());
    has_unplaced |= stage.devices.empty();
  }
  return {cpus_of(devices), has_unplaced};
}

void OpenedModel::give_cores(const CpuList& cpus) {
  PartitionOptions& options = config_.partition;
  const std::vector<Device> together{Device(cpus)};
  if (has_chosen_devices(source_)) {
    options.spare_devices = together;
  } else if (may_use_more_than_cores(source_.pipeline)) {
    source_.pipeline = without_cores(std::move(source_.pipeline));
    options.spare_devices = together;
  } else {
    const bool free_choice = source_.kind == Source::Kind::kModel && !options.stages && options.cuts.empty();
    options.devices = free_choice ? together : single_cores(together);
  }
}

// A cut computes what its source does, and the source has the nodes that its user knows.
Plan OpenedModel::plan(const PlanCache* cache) const {
  Plan plan = place(cache);
  if (plan.pipeline.batch > 1 || config_.max_batch.value_or(1) > 1)
    plan.rows = prove_independent_rows(source_.pipeline);
  if (plan.pipeline.states.empty() || !config_.sequences) return plan;
  if (!config_.pad.empty()) fail("a model with `state` cannot be padded; remove `pad`");
  plan.pipeline.max_state_bytes = config_.max_state.value_or(usable_memory_bytes() / 4);
  const StateNames state = state_names_of(source_.pipeline);
  std::erase_if(plan.rows.signature.inputs,
                [&](const TensorSpec& input) { return state.contains(input.name); });
  for (const Pipeline::State& each : plan.pipeline.states) {
    const Stage& stage = plan.pipeline.stages.at(plan.pipeline.outputs[each.output].stage);
    if (!std::ranges::all_of(stage.devices, &Device::is_cpu))
      plan.rows.objection =
          fmt::format("stage {} keeps its state on {}", quote(stage.name), format_devices(stage.devices));
  }
  return plan;
}

Plan OpenedModel::place(const PlanCache* cache) const {
  if (inline_reason_) {
    Plan plan{source_.pipeline, *inline_reason_};
    std::vector<Device> cores = single_cores({});
    cores.resize(std::min(cores.size(), kMostInlineReplicas));
    for (Stage& stage : plan.pipeline.stages) stage.devices = cores;
    plan.pipeline.is_inline = true;
    return plan;
  }
  if (cache == nullptr) return arrange(source_, config_.partition);
  return cache->plan(source_, config_.partition, [&] {
    const SourceOptions& opening = config_.opening;
    std::string identity = encode(config_.partition, opening.stage, opening.link, opening.precision,
                                  opening.rows_independent, opening.state);
    for (const auto& [file, checksum] : source_.snapshot->checksums()) identity += checksum;
    return identity;
  });
}

}  // namespace sluice
