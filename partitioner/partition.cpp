#include "partitioner/partition.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "gpu/stage/devices.h"
#include "partitioner/assignment.h"
#include "partitioner/engines.h"
#include "partitioner/heavy_stage.h"
#include "partitioner/measure_costs.h"
#include "partitioner/planner.h"
#include "partitioner/tuning/tuner.h"
#include "pipeline/splice.h"

namespace sluice {
namespace {

bool is_model(const Source& source) {
  return source.kind == Source::Kind::kModel;
}

const Model& first_model(const Source& source) {
  return *source.pipeline.stages.front().model;
}

// A GPU that was named is never passed over quietly.
void require_use_for(const Device& gpu, const Source& source) {
  const auto can_use = [&](const Stage& stage) { return runs_on(*stage.model, gpu); };
  if (std::ranges::any_of(source.pipeline.stages, can_use)) return;
  with_context(source.pipeline.stages.front().where.text(),
               [&] { require_runs_on(first_model(source), gpu); });
}

bool uses_hosts(const Source& source, const PartitionOptions& options) {
  return options.devices.empty() ? source.pipeline.has_remote_replica()
                                 : !hosts_among(options.devices).empty();
}

bool cuts_a_stage(const Source& source, const PartitionOptions& options) {
  return !is_model(source) && (!options.cuts.empty() || options.stages > source.pipeline.stages.size());
}

void validate(const Source& source, const PartitionOptions& options) {
  for (const Device& device : options.devices) require_device(device);
  for (const Device& device : options.devices) {
    if (device.is_gpu() || device.is_openvino()) require_use_for(device, source);
    require_openvino_device(device);
  }
  if (options.tolerance && options.samples.empty())
    fail(ErrorCode::kUsage,
         "a tolerance needs real requests to measure the error on; name a folder of them as the samples");
  for (const Device& device : options.memory.named()) {
    const bool is_at_hand = options.devices.empty() && (device.is_gpu() || device.cpus().size() == 1);
    if (!is_at_hand && std::ranges::count(options.devices, device) == 0)
      fail(ErrorCode::kUsage, "{} has a memory size, but is not among the devices; name it as one too",
           device.name());
    require_device(device);
  }
  const bool may_cut =
      is_model(source) ? options.asks_for_cuts() || options.sets_limits() : cuts_a_stage(source, options);
  if (may_cut && options.runs_the_plan && uses_hosts(source, options)) {
    fail(ErrorCode::kUsage,
         "other hosts need the very same stages; write a bundle with `sluice partition`, and serve that on "
         "each");
  }
  const std::size_t stage_count = source.pipeline.stages.size();
  if (options.stages.value_or(stage_count) < stage_count) {
    fail(ErrorCode::kUsage, "{} is already a pipeline of {}, which cannot be joined", source.path.string(),
         count_of(stage_count, "stage"));
  }
  if (!options.cuts.empty() && options.stages && *options.stages != options.cuts.size() + stage_count) {
    fail(ErrorCode::kUsage, "{} would make {}, not {}; give cuts or a number of stages",
         count_of(options.cuts.size(), "cut"), count_of(options.cuts.size() + stage_count, "stage"),
         *options.stages);
  }
}

bool has_its_cpus(const Pipeline& pipeline) {
  return std::ranges::all_of(pipeline.stages, [](const Stage& stage) {
    return std::ranges::all_of(stage.devices, &Device::cpus_allowed);
  });
}

Pipeline assign_by_options(Pipeline pipeline, const PartitionOptions& options) {
  if (!options.devices.empty() || options.spare_devices.empty())
    return assign_devices(std::move(pipeline), options.devices);
  assign_unplaced(pipeline, options.spare_devices);
  return pipeline;
}

Plan assign_stages(const Source& source, const PartitionOptions& options) {
  if (is_model(source)) return {assign_by_options(source.pipeline, options), "the model runs whole"};
  if (!options.devices.empty()) {
    return {assign_devices(source.pipeline, options.devices), "its stages were moved to the given devices"};
  }
  Plan plan{source.pipeline, "its stages run where its file says, or else on the free cores"};
  if (!has_its_cpus(source.pipeline) && source.kind != Source::Kind::kPipelineFile) {
    log::warning("{} names CPUs that this process may not use; placing its stages anew",
                 source.path.string());
    plan = {without_cores(source.pipeline), "its stages were moved to this machine's cores"};
  }
  assign_unplaced(plan.pipeline, options.spare_devices);
  return plan;
}

Plan with_own_batch(Plan plan, const Source& source, const PartitionOptions& options) {
  plan.pipeline.batch = std::min(source.pipeline.batch, options.max_batch.value_or(kLargestPlannedBatch));
  return plan;
}

// Assigns devices to the source's own stages without measuring anything.
Plan keep_stages(const Source& source, const PartitionOptions& options) {
  return with_own_batch(assign_stages(source, options), source, options);
}

Pipeline without_devices(Pipeline pipeline) {
  for (Stage& stage : pipeline.stages) stage.devices.clear();
  return pipeline;
}

// The devices on which a model is measured and checked.
std::vector<Device> home_devices(const PartitionOptions& options) {
  return options.devices.empty() ? options.spare_devices : options.devices;
}

CutFor use_of_cuts(const Pipeline& model, const PartitionOptions& options) {
  if (!gpus_for(model, options.devices).empty()) return CutFor::kGpus;
  const bool may_leave_its_engine =
      options.tolerance ||
      asks_for_another_engine(model.stages.front(),
                              hosts_among(options.devices).empty() ? options.devices : std::vector<Device>());
  return may_leave_its_engine && !model.language ? CutFor::kOtherEngines : CutFor::kOwnEngine;
}

std::unique_ptr<Cutter> cutter_for(const Baseline& baseline, const PartitionOptions& options) {
  return baseline.make_cutter(use_of_cuts(baseline.pipeline(), options));
}

// A trial of a stage on one of OpenVINO's devices would run it before it is cut around what is refused.
bool can_be_timed(const Baseline& baseline, const PartitionOptions& options) {
  return !baseline.works_in_pieces() && std::ranges::none_of(options.devices, &Device::is_openvino);
}

bool names_a_cpu(const PartitionOptions& options) {
  return std::ranges::any_of(options.devices, &Device::is_cpu);
}

Plan place_cut_stages(Pipeline stages, const std::string& reason, const Baseline& baseline,
                      const Cutter& cutter, PartitionOptions options, Effort effort) {
  const bool uses_gpu = needs_a_gpu(stages);
  if ((effort == Effort::kQuick || uses_gpu) && !options.sets_limits())
    return baseline.checked({assign_by_options(std::move(stages), options), reason}, cutter);
  options.stages = uses_gpu ? std::nullopt : std::optional(stages.stages.size());
  Plan plan = choose_plan(*target_of_stages(std::move(stages), baseline, &cutter), options, effort);
  plan.reason = reason;
  return plan;
}

Plan plan_model(const Source& source, const PartitionOptions& options, Effort effort) {
  const Baseline baseline(source.pipeline, options, home_devices(options));
  const auto cutter = cutter_for(baseline, options);
  if (!can_be_timed(baseline, options)) effort = Effort::kQuick;
  if (!options.cuts.empty())
    return place_cut_stages(cutter->cut_after(options.cuts), "cut by hand", baseline, *cutter, options,
                            effort);
  if (auto stages = cutter->cut_between_devices();
      stages && options.stages.value_or(stages->stages.size()) == stages->stages.size()) {
    const std::string reason = "cut at its copies between the CPU and the GPU";
    PartitionOptions both = options;  // its CPU kernels run on cores whether or not any are named
    if (!options.devices.empty() && !names_a_cpu(options)) both.devices.emplace_back();
    if (options.devices.empty() || options.sets_limits())
      return place_cut_stages(std::move(*stages), reason, baseline, *cutter, both, effort);
    return baseline.checked({assign_by_kind(std::move(*stages), both.devices), reason}, *cutter);
  }
  if (names_a_cpu(options))
    with_context(source.path.string(), [&] { require_runs_on(first_model(source), Device()); });
  return choose_plan(*target_of_model(baseline, *cutter, options.stages.value_or(1)), options, effort);
}

// Named devices are meant one for each stage, if there are enough.
Plan plan_pipeline(const Source& source, PartitionOptions options, Effort effort) {
  Pipeline pipeline = source.pipeline;
  if (uses_hosts(source, options) && (options.max_latency || !options.replicas || !options.memory.empty() ||
                                      (options.max_batch && !options.runs_the_plan)))
    log::warning("limits have no effect on a pipeline with remote stages; partition the model with them");
  if (uses_hosts(source, options) || (options.devices.empty() && !has_its_cpus(pipeline)))
    return keep_stages(source, options);
  if (options.devices.empty() && !options.sets_limits()) assign_gpus_to_unplaced(pipeline);
  const bool has_unplaced =
      std::ranges::any_of(pipeline.stages, [](const Stage& stage) { return stage.devices.empty(); });
  const bool has_choice = has_unplaced || !options.devices.empty();
  if ((options.max_latency || !options.replicas || !options.memory.empty()) && !has_choice) {
    log::warning(
        "every stage of {} has its device, so limits have no effect; name devices to place them anew",
        source.path.string());
  }
  if (!(options.sets_limits() ? has_choice : has_unplaced && effort == Effort::kTimed))
    return keep_stages(source, options);
  options.stages.reset();
  if (options.devices.empty()) {
    options.spare_devices = free_cores(pipeline, options.spare_devices);
  } else {
    pipeline = without_devices(std::move(pipeline));
    if (!needs_a_gpu(pipeline) || options.devices.size() == pipeline.stages.size())
      options.stages = pipeline.stages.size();
  }
  if (!options.sets_limits() && options.spare_devices.size() == 1 && gpus_for(pipeline, {}).empty()) {
    assign_unplaced(pipeline, options.spare_devices);
    return with_own_batch(
        {std::move(pipeline), "its stages run where its file says, or else on the one free core"}, source,
        options);
  }
  const Baseline baseline(source.pipeline, options, home_devices(options));
  if (!can_be_timed(baseline, options)) effort = Effort::kQuick;
  const auto target = target_of_stages(std::move(pipeline), baseline, nullptr);
  if (!options.sets_limits()) return with_own_batch(choose_plan(*target, options, effort), source, options);
  options.max_batch = options.max_batch.value_or(source.pipeline.batch);
  return choose_plan(*target, options, effort);
}

// The pieces of a stage share out its devices, if it has any.
Plan cut_and_plan_pipeline(Source source, PartitionOptions options, Effort effort) {
  std::optional<Check> check;
  for (const StageToCut& cut : stages_to_cut(source, options)) {
    Stage& stage = source.pipeline.stages[cut.index];
    Plan pieces = with_context("stage " + quote(stage.name),
                               [&] { return plan_model(cut.source, cut.options, Effort::kQuick); });
    Pipeline placed = without_devices(std::move(pieces.pipeline));
    if (!stage.devices.empty()) placed = assign_devices(std::move(placed), std::exchange(stage.devices, {}));
    source.pipeline = splice(std::move(source.pipeline), cut.index, std::move(placed));
    if (!check || (pieces.check && pieces.check->largest_difference > check->largest_difference))
      check = pieces.check;
  }
  options.stages.reset();
  options.cuts.clear();
  Plan plan = plan_pipeline(source, options, effort);
  plan.check = check;
  return plan;
}

Plan plan_source(const Source& source, const PartitionOptions& options, Effort effort) {
  if (options.runs_the_plan && !uses_hosts(source, options) &&
      gpus_for(source.pipeline, options.devices).empty())
    require_memory(source.pipeline.weight_bytes(), usable_memory_bytes());
  if (cuts_a_stage(source, options)) return cut_and_plan_pipeline(source, options, effort);
  return is_model(source) ? plan_model(source, options, effort) : plan_pipeline(source, options, effort);
}

bool asks_for_a_search(const Source& source, const PartitionOptions& options) {
  if (options.sets_limits() || cuts_a_stage(source, options)) return true;
  return is_model(source) &&
         (options.asks_for_cuts() ||
          (needs_gpu(first_model(source)) && names_a_cpu(options) && !gpus_among(options.devices).empty()));
}

// Each replica of a decoder reads all of its weights for every token. So the cores that a stage was given are
// one replica's threads, unless the user has named them apart, and a whole model needs no measuring.
Plan plan_language_model(const Source& source, PartitionOptions options, Effort effort) {
  options.max_batch.reset();
  validate(source, options);
  const bool has_hosts_to_share =
      is_model(source) && !options.runs_the_plan && hosts_among(options.devices).size() > 1;
  Plan plan = asks_for_a_search(source, options) || has_hosts_to_share
                  ? plan_source(source, options, uses_hosts(source, options) ? Effort::kQuick : effort)
                  : keep_stages(source, options);
  for (Stage& stage : plan.pipeline.stages) {
    const auto own = index_of(source.pipeline.stages, stage.name);
    const bool was_chosen = options.devices.size() > 1 ||
                            (options.devices.empty() && own && !source.pipeline.stages[*own].devices.empty());
    if (!was_chosen && stage.devices.size() > 1 && std::ranges::all_of(stage.devices, &Device::is_cpu))
      stage.devices = {Device(cpus_of(stage.devices))};
  }
  Language& language = plan.pipeline.language.emplace(language_of(source.pipeline));
  language.context = std::min(language.context, options.memory.context.value_or(SIZE_MAX));
  return plan;
}

Plan place_for_serving(const Source& source, const PartitionOptions& options) {
  if (source.pipeline.language) return plan_language_model(source, options, Effort::kTimed);
  validate(source, options);
  if (asks_for_a_search(source, options)) return plan_source(source, options, Effort::kTimed);
  if (uses_hosts(source, options)) return keep_stages(source, options);
  const bool has_gpus = !gpus_for(source.pipeline, options.devices).empty();
  if (is_model(source) && options.stages && (!has_gpus || !options.devices.empty()))
    return keep_stages(source, options);
  try {
    return plan_source(source, options, Effort::kTimed);
  } catch (const Error& error) {
    if (has_gpus && dynamic_cast<const NoSample*>(&error) == nullptr)
      throw;  // a failing GPU is an error, never a reason to fall back
    if (is_model(source) && (!options.sample.shapes.empty() || !options.sample.tensors.empty())) throw;
    log::warning("{}", error.what());
    if (has_gpus && options.devices.empty())
      log::warning("unmeasured, only stages that need a GPU get one; name the devices");
    return keep_stages(source, options);
  }
}

// Gives the placed stages their engines and precisions.
Plan with_engines(Plan plan, const Source& source, const PartitionOptions& options, Effort effort) {
  const std::vector<Device> spare = single_cores(home_devices(options));
  plan.pipeline = cut_for_engines(std::move(plan.pipeline), source, spare);
  return effort == Effort::kTimed || options.tolerance ? tune(std::move(plan), source, options) : plan;
}

}  // namespace

Plan partition(const Source& source, const PartitionOptions& options) {
  if (!is_model(source) || source.pipeline.language) return plan_for_serving(source, options);
  validate(source, options);
  // Other hosts have no stages to time yet.
  const Effort effort = uses_hosts(source, options) ? Effort::kQuick : Effort::kTimed;
  return with_engines(plan_model(source, options, effort), source, options, effort);
}

Plan plan_for_serving(const Source& source, const PartitionOptions& options) {
  return with_engines(place_for_serving(source, options), source, options, Effort::kTimed);
}

Plan arrange(const Source& source, const PartitionOptions& options) {
  const auto place = [&] {
    if (source.pipeline.language) return plan_language_model(source, options, Effort::kQuick);
    validate(source, options);
    return asks_for_a_search(source, options) ? plan_source(source, options, Effort::kQuick)
                                              : keep_stages(source, options);
  };
  return with_engines(place(), source, options, Effort::kQuick);
}

CostTable measure_source(const Source& source, const PartitionOptions& options) {
  validate(source, options);
  if (uses_hosts(source, options))
    fail(ErrorCode::kUsage, "costs are measured on this host alone; name its devices");
  const Baseline baseline(source.pipeline, options, options.devices);
  const auto cutter = is_model(source) ? cutter_for(baseline, options) : nullptr;
  const auto target = cutter ? target_of_model(baseline, *cutter, 1)
                             : target_of_stages(without_devices(source.pipeline), baseline, nullptr);
  PartitionOptions pooled{.devices = gpus_among(options.devices)};  // so that the cores are measured singly
  if (names_a_cpu(options)) pooled.devices.emplace_back(cpus_of(options.devices));
  CostTable table = measure_costs(*target, pools_for(*target, pooled),
                                  baseline.batch_sizes(options.max_batch.value_or(source.pipeline.batch)));
  if (table.graph.nodes.empty())
    fail("{} has no costs: none of its nodes depends on its inputs", source.path.string());
  return table;
}

std::vector<CutPoint> find_cut_points(const Source& source, const PartitionOptions& options) {
  if (!is_model(source)) {
    fail(ErrorCode::kUsage, "{} is already a pipeline; only a single model has cut points",
         source.path.string());
  }
  const Baseline baseline(source.pipeline, options, options.devices);
  const Device device = baseline.on_cpus(source.pipeline, baseline.core()).stages.front().devices.front();
  auto [graph, shares] =
      baseline.make_cutter(use_of_cuts(source.pipeline, options), false)->measure(1, device);
  const double total = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share = total > 0 ? share / total : 0;
  return good_cut_points(graph, shares);
}

}  // namespace sluice
