#include "partitioner/partition.h"

#include <algorithm>
#include <numeric>

#include "core/log.h"
#include "core/text.h"
#include "partitioner/dealing.h"
#include "partitioner/measure_costs.h"
#include "partitioner/planner.h"

namespace sluice {
namespace {

bool is_model(const Source& source) {
  return source.kind == Source::Kind::kModel;
}

void validate(const Source& source, const PartitionOptions& options) {
  for (const Device& device : options.devices) device.require_available();
  const std::size_t stage_count = source.pipeline.stages.size();
  if (!is_model(source) && (!options.cuts.empty() || options.stages.value_or(stage_count) != stage_count)) {
    fail(ErrorCode::kUsage, "{} is already a pipeline of {}; only a single model can be cut",
         source.path.string(), count_of(stage_count, "stage"));
  }
  if (!options.cuts.empty() && options.stages && *options.stages != options.cuts.size() + 1) {
    fail(ErrorCode::kUsage, "{} would make {}, not {}; give cuts or a number of stages",
         count_of(options.cuts.size(), "cut"), count_of(options.cuts.size() + 1, "stage"), *options.stages);
  }
}

bool has_its_devices(const Pipeline& pipeline) {
  return std::ranges::all_of(pipeline.stages, [](const Stage& stage) {
    return std::ranges::all_of(stage.devices, &Device::available);
  });
}

Plan deal_stages(const Source& source, const PartitionOptions& options) {
  if (is_model(source)) return {dealt(source.pipeline, options.devices), "the model runs whole"};
  if (!options.devices.empty()) {
    return {dealt(source.pipeline, options.devices), "its stages were moved to the given devices"};
  }
  if (!has_its_devices(source.pipeline) && source.kind != Source::Kind::kPipelineFile) {
    log::warning("{} names CPUs that this process may not use; placing its stages anew",
                 source.path.string());
    return {dealt(source.pipeline, {}), "its stages were moved to this machine's cores"};
  }
  Plan plan{source.pipeline, "its stages run where its file says, or else on the free cores"};
  deal_to_the_rest(plan.pipeline, options.spare_devices);
  return plan;
}

Plan with_own_batch(Plan plan, const Source& source, const PartitionOptions& options) {
  plan.pipeline.batch = std::min(source.pipeline.batch, options.max_batch.value_or(kLargestPlannedBatch));
  return plan;
}

// Without measuring anything.
Plan keep_stages(const Source& source, const PartitionOptions& options) {
  return with_own_batch(deal_stages(source, options), source, options);
}

Pipeline without_devices(Pipeline pipeline) {
  for (Stage& stage : pipeline.stages) stage.devices.clear();
  return pipeline;
}

Plan plan_model(const Source& source, const PartitionOptions& options, Effort effort) {
  const Baseline baseline(source.pipeline, options.sample, single_cores(options.devices).front());
  const auto cutter = make_cutter(*source.pipeline.stages.front().model, baseline.sample().inputs);
  if (!options.cuts.empty()) {
    Pipeline stages = cutter->cut_after(options.cuts);
    if (effort == Effort::kQuick && !options.sets_limits())
      return baseline.checked({dealt(stages, options.devices), "cut by hand"}, *cutter);
    PartitionOptions placing = options;
    placing.stages = stages.stages.size();
    Plan plan = choose_plan(*subject_of_stages(std::move(stages), baseline, cutter.get()), placing, effort);
    plan.reason = "cut by hand";
    return plan;
  }
  return choose_plan(*subject_of_model(baseline, *cutter, options.stages.value_or(1)), options, effort);
}

// Named devices are meant one for each stage, if there are enough.
Plan plan_pipeline(const Source& source, PartitionOptions options, Effort effort) {
  Pipeline pipeline = source.pipeline;
  if (options.devices.empty() && !has_its_devices(pipeline)) return keep_stages(source, options);
  const bool has_unplaced =
      std::ranges::any_of(pipeline.stages, [](const Stage& stage) { return stage.devices.empty(); });
  const bool has_choice = has_unplaced || !options.devices.empty();
  if ((options.max_latency || !options.replicas) && !has_choice) {
    log::warning(
        "every stage of {} has its device, so limits have no effect; name devices to place them anew",
        source.path.string());
  }
  if (!(options.sets_limits() ? has_choice : has_unplaced && effort == Effort::kTimed))
    return keep_stages(source, options);
  options.stages.reset();
  if (options.devices.empty()) {
    options.devices = {Device(cpus_of(cores_for_the_rest(pipeline, options.spare_devices)))};
  } else {
    pipeline = without_devices(std::move(pipeline));
    options.stages = pipeline.stages.size();
  }
  if (single_cores(options.devices).size() == 1 && !options.sets_limits()) {
    deal_to_the_rest(pipeline, options.devices);
    return with_own_batch(
        {std::move(pipeline), "its stages run where its file says, or else on the one free core"}, source,
        options);
  }
  const Baseline baseline(source.pipeline, options.sample, single_cores(options.devices).front());
  const auto subject = subject_of_stages(std::move(pipeline), baseline, nullptr);
  if (!options.sets_limits()) return with_own_batch(choose_plan(*subject, options, effort), source, options);
  options.max_batch = options.max_batch.value_or(source.pipeline.batch);
  return choose_plan(*subject, options, effort);
}

Plan plan_source(const Source& source, const PartitionOptions& options, Effort effort) {
  return is_model(source) ? plan_model(source, options, effort) : plan_pipeline(source, options, effort);
}

bool asks_for_a_search(const Source& source, const PartitionOptions& options) {
  return (is_model(source) && options.asks_for_cuts()) || options.sets_limits();
}

}  // namespace

Plan partition(const Source& source, const PartitionOptions& options) {
  if (!is_model(source)) return plan_for_serving(source, options);
  validate(source, options);
  return plan_model(source, options, Effort::kTimed);
}

Plan plan_for_serving(const Source& source, const PartitionOptions& options) {
  validate(source, options);
  if (asks_for_a_search(source, options)) return plan_source(source, options, Effort::kTimed);
  if (is_model(source) && options.stages) return keep_stages(source, options);
  try {
    return plan_source(source, options, Effort::kTimed);
  } catch (const Error& error) {
    if (is_model(source) && (!options.sample.shapes.empty() || !options.sample.tensors.empty())) throw;
    log::warning("{}", error.what());
    return keep_stages(source, options);
  }
}

Plan arrange(const Source& source, const PartitionOptions& options) {
  validate(source, options);
  return asks_for_a_search(source, options) ? plan_source(source, options, Effort::kQuick)
                                            : keep_stages(source, options);
}

CostTable measure_source(const Source& source, const PartitionOptions& options) {
  validate(source, options);
  const std::vector<Device> cores = single_cores(options.devices);
  const Baseline baseline(source.pipeline, options.sample, cores.front());
  const auto cutter = is_model(source)
                          ? make_cutter(*source.pipeline.stages.front().model, baseline.sample().inputs)
                          : nullptr;
  const auto subject = cutter ? subject_of_model(baseline, *cutter, 1)
                              : subject_of_stages(without_devices(source.pipeline), baseline, nullptr);
  CostTable table = measure_costs(*subject, pool_single_cores(read_topology(), cpus_of(cores), 2),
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
  const Device core = single_cores(options.devices).front();
  const Baseline baseline(source.pipeline, options.sample, core);
  auto [graph, shares] =
      make_cutter(*source.pipeline.stages.front().model, baseline.sample().inputs)->measure(1, core);
  const double total = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share = total > 0 ? share / total : 0;
  return good_cut_points(graph, shares);
}

}  // namespace sluice
