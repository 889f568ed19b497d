#include "partitioner/partition.h"

#include <algorithm>

#include "core/log.h"
#include "core/text.h"
#include "partitioner/compare.h"
#include "partitioner/cutter.h"
#include "partitioner/placement.h"
#include "partitioner/search.h"
#include "profiler/profile.h"
#include "runtime/launch.h"

namespace sluice {
namespace {

// When the planner is free to choose, each arrangement runs for a few short windows, and keeps its best.
constexpr int kTrialWindows = 3;
constexpr std::chrono::milliseconds kTrialWindow{200};
constexpr double kClearWin = 1.05;  // less than this is noise, and the simpler arrangement stays
constexpr std::size_t kMostTrialStages = 4;

void validate(const Source& source, const PartitionOptions& options) {
  for (const Device& device : options.devices) device.require_available();
  const std::size_t stage_count = source.pipeline.stages.size();
  if (source.kind != Source::Kind::kModel &&
      (!options.cuts.empty() || options.stages.value_or(stage_count) != stage_count)) {
    fail(ErrorCode::kUsage, "{} is already a pipeline of {}; only a single model can be cut",
         source.path.string(), count_of(stage_count, "stage"));
  }
  if (!options.cuts.empty() && options.stages && *options.stages != options.cuts.size() + 1) {
    fail(ErrorCode::kUsage, "{} would make {}, not {}; give cuts or a number of stages",
         count_of(options.cuts.size(), "cut"), count_of(options.cuts.size() + 1, "stage"), *options.stages);
  }
}

Pipeline placed(Pipeline pipeline, const std::vector<Device>& devices) {
  place_all(pipeline, devices);
  return pipeline;
}

Plan keep_stages(const Source& source, const PartitionOptions& options) {
  if (source.kind == Source::Kind::kModel) {
    return {placed(source.pipeline, options.devices), "the model runs whole"};
  }
  if (!options.devices.empty()) {
    return {placed(source.pipeline, options.devices), "its stages were moved to the given devices"};
  }
  const bool fits = std::ranges::all_of(source.pipeline.stages, [](const Stage& stage) {
    return std::ranges::all_of(stage.devices, &Device::available);
  });
  if (!fits && source.kind != Source::Kind::kPipelineFile) {
    log::warning("{} names CPUs that this process may not use; placing its stages anew",
                 source.path.string());
    return {placed(source.pipeline, {}), "its stages were moved to this machine's cores"};
  }
  Plan plan{source.pipeline, "its stages run where its file says, or else on the free cores"};
  place_the_rest(plan.pipeline);
  return plan;
}

// Plans one model. Only one arrangement is loaded at a time, so planning needs no more memory than running.
class ModelPlanner {
 public:
  ModelPlanner(const Source& source, const PartitionOptions& options)
      : whole_(source.pipeline),
        options_(options),
        sample_(find_sample(whole_, options.sample,
                            *launch(placed(whole_, {single_cores(options.devices).front()})))),
        cutter_(make_cutter(*whole_.stages.front().model, sample_.inputs)) {}

  CostGraph measure(std::size_t least_nodes) {
    log::info("measuring the nodes with {}", describe_shapes(sample_.inputs));
    return cutter_->measure(least_nodes);
  }

  Plan plan() {
    if (!options_.cuts.empty()) {
      return checked({placed(cutter_->cut_after(options_.cuts), options_.devices), "cut by hand"});
    }
    if (!options_.stages) return fastest();
    if (*options_.stages == 1) return checked({placed(whole_, options_.devices), "one stage was asked for"});
    return checked(balanced(*options_.stages));
  }

 private:
  Plan balanced(std::size_t stage_count) {
    const CostGraph costs = measure(stage_count);
    std::vector<double> cores;
    for (const Seat& seat : deal_seats(options_.devices, stage_count)) cores.push_back(seat.cores);
    const Split split = balance(costs, cores);
    log::info("cutting {} into {} stages", count_of(costs.nodes.size(), "node"), stage_count);
    return {placed(cutter_->cut(split.assignment), options_.devices),
            fmt::format("{} stages were asked for; these cuts balance their measured times", stage_count),
            1 / split.seconds_per_request};
  }

  // Named arrangements, the simplest first.
  std::vector<Plan> candidates() {
    const std::vector<Device> cores = single_cores(options_.devices);
    const std::vector<Device>& units = options_.devices.size() > 1 ? options_.devices : cores;
    std::vector<Plan> plans{
        {placed(whole_, units), count_of(units.size(), "replica") + " of the whole model"}};
    if (units.size() == 1) return plans;
    if (options_.devices.size() <= 1) {
      plans.push_back({placed(whole_, {options_.devices.empty() ? Device() : options_.devices.front()}),
                       fmt::format("one stage with {} threads", cores.size())});
    }
    const std::size_t stage_count = std::min(units.size(), kMostTrialStages);
    try {
      plans.push_back({balanced(stage_count).pipeline, fmt::format("a pipeline of {} stages", stage_count)});
    } catch (const Error& error) {
      log::info("not trying a pipeline: {}", error.what());
    }
    return plans;
  }

  // Checks the plan, and gives it the best rate of a few windows.
  void time(Plan& plan) const {
    log::info("timing {}", plan.reason);
    const auto running = launch(plan.pipeline);
    plan.check = check(plan.pipeline, *running);
    const std::vector<Tensor> inputs = arrange_inputs(plan.pipeline.signature, sample_.inputs);
    for (int window = 0; window < kTrialWindows; ++window) {
      const double rate = profile(*running, inputs, {.duration = kTrialWindow}).throughput;
      plan.predicted_rate = std::max(plan.predicted_rate.value_or(0), rate);
    }
  }

  Plan fastest() {
    std::vector<Plan> plans;
    std::vector<double> rates;
    std::size_t winner = 0;
    for (Plan& plan : candidates()) {
      try {
        time(plan);
      } catch (const Error& error) {
        if (plan.pipeline.stages.size() == 1) throw;
        log::info("not using a pipeline: {}", error.what());
        continue;
      }
      rates.push_back(plan.predicted_rate.value_or(0));
      plans.push_back(std::move(plan));
      if (rates.back() > kClearWin * rates[winner]) winner = rates.size() - 1;
    }
    std::string others;
    for (std::size_t i = 0; i < plans.size(); ++i) {
      if (i != winner) {
        others += fmt::format("{} {:.1f}/s for {}", others.empty() ? ", against" : " and", rates[i],
                              plans[i].reason);
      }
    }
    Plan best = std::move(plans[winner]);
    best.reason += fmt::format(" ran at {:.1f}/s{}", rates[winner], others);
    if (rates[winner] < std::ranges::max(rates)) best.reason += "; within 5%, the simpler arrangement wins";
    return best;
  }

  Plan checked(Plan plan) const {
    log::info("checking {} against the uncut model", count_of(plan.pipeline.stages.size(), "stage"));
    plan.check = check(plan.pipeline, *launch(plan.pipeline));
    return plan;
  }

  Check check(const Pipeline& pipeline, Scheduler& running) const {
    return with_context("the stages do not match the uncut model", [&] {
      const std::vector<Tensor> outputs = running.run(arrange_inputs(pipeline.signature, sample_.inputs));
      const std::set<std::string> random = cutter_->random_outputs();
      Check result{.random_outputs = {random.begin(), random.end()}};
      for (std::size_t i = 0; i < sample_.outputs.size(); ++i) {
        const NamedTensor expected{whole_.signature.outputs[i].name, sample_.outputs[i]};
        if (random.contains(expected.name)) {
          compare_kinds(expected, outputs.at(i));
        } else {
          result.largest_difference =
              std::max(result.largest_difference, compare_values(expected, outputs.at(i)));
        }
      }
      return result;
    });
  }

  const Pipeline& whole_;
  const PartitionOptions& options_;
  Sample sample_;
  std::unique_ptr<Cutter> cutter_;
};

}  // namespace

Plan partition(const Source& source, const PartitionOptions& options) {
  validate(source, options);
  if (source.kind != Source::Kind::kModel) return keep_stages(source, options);
  return ModelPlanner(source, options).plan();
}

Plan arrange(const Source& source, const PartitionOptions& options) {
  if (options.asks_for_cuts()) return partition(source, options);
  validate(source, options);
  return keep_stages(source, options);
}

Plan plan_for_serving(const Source& source, const PartitionOptions& options) {
  if (options.stages || !options.cuts.empty()) return arrange(source, options);
  validate(source, options);
  if (source.kind != Source::Kind::kModel) return keep_stages(source, options);
  try {
    return ModelPlanner(source, options).plan();
  } catch (const Error& error) {
    if (!options.sample.shapes.empty() || !options.sample.tensors.empty()) throw;
    log::warning("{}", error.what());
    return keep_stages(source, options);
  }
}

CostGraph measure_model(const Source& source, const PartitionOptions& options) {
  if (source.kind != Source::Kind::kModel) {
    fail(ErrorCode::kUsage, "{} is already a pipeline; only a single model has cut points",
         source.path.string());
  }
  return ModelPlanner(source, options).measure(1);
}

}  // namespace sluice
