#include "deployment/opened_model.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "partitioner/engines.h"
#include "partitioner/tuning/real_samples.h"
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
  const auto has_more = [](const Stage& stage) {
    return !std::ranges::all_of(stage.devices, &Device::is_cpu);
  };
  return std::ranges::any_of(pipeline.stages, has_more) || !gpus_for(pipeline, {}).empty();
}

// A host keeps to what its stage was cut for, as its front does. Otherwise half of what the weights leave is
// taken.
std::uint64_t room_for_caches(const Pipeline& pipeline, bool is_one_stage) {
  const std::optional<std::size_t> tokens = language_of(pipeline).cache_tokens;
  if (tokens && (is_one_stage || pipeline.has_remote_replica())) return *tokens * token_bytes_of(pipeline);
  std::uint64_t left = usable_memory_bytes();
  for (const Stage& stage : pipeline.stages)
    left -= stage.is_remote() ? 0 : std::min(left, stage.model->weight_bytes());
  return left / 2;
}

}  // namespace

std::optional<std::string> reason_to_run_inline(const Source& source, const ModelConfig& config) {
  const PartitionOptions& options = config.partition;
  if (!options.devices.empty() || options.stages || !options.cuts.empty() || options.sets_limits() ||
      options.tolerance || config.max_memory)
    return std::nullopt;
  const auto is_binding = [&](const Device& device) {
    return has_chosen_devices(source) || device.cpus().size() != 1;
  };
  Clock::duration worst_case{};
  for (const Stage& stage : source.pipeline.stages) {
    if (std::ranges::any_of(stage.devices, is_binding) || asks_for_another_engine(stage, stage.devices))
      return std::nullopt;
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
  PartitionOptions& options = config_.partition;
  options.has_memory_limit = config_.max_memory.has_value();
  std::vector<std::filesystem::path> samples;
  if (!options.samples.empty()) samples = list_samples(options.samples);
  if (!config_.sample.empty()) options.sample.tensors = read_npz(samples.emplace_back(config_.sample));
  for (const std::filesystem::path& file : samples)
    source_.snapshot->take(file);  // so that a reload sees it change
  measure_with_first_sample(options);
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
  } else if (may_use_more_than_cores(source_.pipeline) || source_.pipeline.language) {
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
  for (const std::string& change : describe_changes(plan.pipeline)) {
    log::warning("{}", change);
    plan.reason += "; " + change;
  }
  if (source_.pipeline.language) {
    plan.pipeline.max_state_bytes =
        config_.max_state.value_or(room_for_caches(source_.pipeline, !config_.opening.stage.empty()));
    plan.pipeline.state_timeout = config_.sequences.value_or(SequenceLimits()).timeout;
    Language& language = plan.pipeline.language.emplace(*source_.pipeline.language);
    language.context = std::min(language.context, config_.partition.memory.context.value_or(SIZE_MAX));
    return plan;
  }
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
  return cache->plan(source_, config_.partition, [&] { return identity(); });
}

Pipeline OpenedModel::optimized(Pipeline planned, const PlanCache& cache) const {
  return cache.optimized(std::move(planned), source_, config_.partition, [&] { return identity(); });
}

std::string OpenedModel::identity() const {
  const SourceOptions& opening = config_.opening;
  std::string identity = encode(config_.partition, opening.stage, opening.link, opening.compute,
                                opening.rows_independent, opening.state);
  for (const auto& [file, checksum] : source_.snapshot->checksums()) identity += checksum;
  return identity;
}

}  // namespace sluice
