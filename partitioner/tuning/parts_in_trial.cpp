#include "partitioner/tuning/parts_in_trial.h"

#include "base/log.h"
#include "engines/registry.h"
#include "gpu/modules.h"
#include "partitioner/engines.h"
#include "partitioner/gpu_times.h"
#include "pipeline/pass_through.h"
#include "pipeline/resolve.h"
#include "pipeline/splice.h"
#include "sites/local/launch.h"

namespace sluice {
namespace {

constexpr int kLeastRounds = 3;  // the first also compiles
constexpr int kMostRounds = 30;
constexpr std::chrono::milliseconds kTimeForEachWay{700};

// Precision is given up only for more than noise.
constexpr double kWorthLowering = 1.03;

// Of a stage's time. A cut costs a hand-over, and often two changes of layout.
constexpr double kShareOfACut = 0.005;

// Where replicas differ, a lower precision matters on the one that is not a core.
Device device_to_try(const Stage& stage) {
  const auto other = std::ranges::find_if_not(stage.devices, &Device::is_cpu);
  return other != stage.devices.end() ? *other : stage.devices.front();
}

}  // namespace

PartsInTrial::PartsInTrial(Pipeline planned, Scope scope, const std::vector<Tensor>& inputs)
    : planned_(std::move(planned)), scope_(scope), divisions_(planned_.stages.size()), divided_(planned_) {
  for (std::size_t stage = 0; stage < planned_.stages.size(); ++stage) divide(stage);
  const auto has_other_engines = [](const Part& part) { return part.engines.size() > 1; };
  if (!scope_.lower_precisions && std::ranges::none_of(parts_, has_other_engines)) return;

  for (std::size_t part = 0; part < parts_.size(); ++part) {
    add_exact_ways(part);
    if (scope_.lower_precisions) add_lower_ways(part);
  }
  time(inputs);
  state_problem();
}

void PartsInTrial::divide(std::size_t stage) {
  const Stage& planned = planned_.stages[stage];
  const Engine& own = engine_for(planned);
  std::vector<const Engine*> engines{&own};
  if (scope_.other_engines && planned.compute.engine.empty() &&
      std::ranges::all_of(planned.devices, &Device::is_cpu)) {
    std::ranges::copy_if(engines_for(*planned.model), std::back_inserter(engines),
                         [&](const Engine* engine) { return engine != &own && !engine->why_absent({}); });
  }
  const bool may_cut = scope_.parts_in_stage > 1 && can_divide(planned_, stage);
  std::unique_ptr<ModelParts> parts;
  if (engines.size() > 1 || (may_cut && scope_.lower_precisions))
    parts = engines.back()->divide(*planned.model, may_cut ? scope_.parts_in_stage : 1);
  if (!parts || (parts->size() > 1 && !may_cut)) {
    parts_.push_back({stage, {&own}});
    return;
  }
  std::vector<std::size_t> each_alone(parts->size());
  std::iota(each_alone.begin(), each_alone.end(), 0);
  if (parts->size() > 1) divided_ = splice(std::move(divided_), parts_.size(), parts->join(each_alone));
  for (const std::size_t part : each_alone)
    parts_.push_back({stage, parts->refusal(part).empty() ? engines : std::vector{&own}});
  divisions_[stage] = std::move(parts);
}

// A way that does not load is no choice, but the planned one must.
void PartsInTrial::load(std::size_t part, const Compute& compute) {
  const Stage& stage = divided_.stages[part];
  Pipeline alone = single_stage(stage.model, stage.where);
  alone.stages.front().devices = {device_to_try(stage)};
  alone.stages.front().compute = compute;
  try {
    parts_[part].ways.push_back({compute, launch(alone)});
  } catch (const Error& error) {
    if (parts_[part].ways.empty() || gpu::fatal_fault()) throw;
    log::debug("not trying {}: {}", describe(compute), error.what());
  }
}

void PartsInTrial::add_exact_ways(std::size_t part) {
  Compute compute = planned_.stages[parts_[part].stage].compute;
  load(part, compute);
  for (const Engine* engine : parts_[part].engines | std::views::drop(1)) {
    compute.engine = engine->name();
    load(part, compute);
  }
}

void PartsInTrial::add_lower_ways(std::size_t part) {
  Compute compute = parts_[part].ways.front().compute;
  if (compute.precision) return;
  const Device device = device_to_try(divided_.stages[part]);
  if (Compute flushed = compute; device.is_cpu() && parts_[part].engines.front()->can_flush_underflow()) {
    if (!std::exchange(flushed.flush_underflow, true)) load(part, flushed);
  }
  for (const Engine* engine : parts_[part].engines) {
    for (const Precision precision : kLowerPrecisions) {
      compute.engine = engine->name();
      compute.precision = precision;
      if (engine->has_precision(precision, device)) load(part, compute);
    }
  }
}

// The ways take turns, since a machine's speed drifts. Each runs after the same kind of way in the part
// before, so that the caches hold what they would.
void PartsInTrial::time(const std::vector<Tensor>& inputs) {
  std::size_t most_ways = 0;
  for (const Part& part : parts_) most_ways = std::max(most_ways, part.ways.size());
  const Clock::time_point deadline = Clock::now() + (kTimeForEachWay * static_cast<int>(most_ways));
  for (int round = 0; round < kLeastRounds || (round < kMostRounds && Clock::now() < deadline); ++round) {
    for (std::size_t way = 0; way < most_ways; ++way) {
      Mix mix;
      for (const Part& part : parts_) mix.push_back(way < part.ways.size() ? way : 0);
      run(mix, inputs);
    }
  }
  for (Part& part : parts_) {
    for (Way& way : part.ways) way.seconds = least_seconds(way.running->runner().history().stages.front());
  }
}

void PartsInTrial::state_problem() {
  std::vector<double> seconds_of_stage(planned_.stages.size());
  for (const Part& part : parts_) seconds_of_stage[part.stage] += part.ways.front().seconds;
  std::vector<Compute> kinds;
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    const auto replicas = static_cast<double>(planned_.stages[part.stage].devices.size());
    MixProblem::Part& stated = problem_.parts.emplace_back();
    if (index > 0 && parts_[index - 1].stage == part.stage)
      stated.seconds_to_cut = kShareOfACut * seconds_of_stage[part.stage] / replicas;
    const Compute& planned = part.ways.front().compute;
    for (const Way& way : part.ways) {
      log::debug("part {} takes {:.4g} ms with [{}]", index, 1000 * way.seconds, describe(way.compute));
      const std::size_t kind = std::ranges::find(kinds, way.compute) - kinds.begin();
      if (kind == kinds.size()) kinds.push_back(way.compute);
      const bool is_exact = way.compute.precision == planned.precision &&
                            way.compute.flush_underflow == planned.flush_underflow;
      stated.choices.push_back({kind, way.seconds * (is_exact ? 1 : kWorthLowering) / replicas, is_exact});
    }
  }
}

bool PartsInTrial::has_choices() const {
  return std::ranges::any_of(parts_, [](const Part& part) { return part.ways.size() > 1; });
}

Mix PartsInTrial::in_other_engines() const {
  Mix mix;
  for (const MixProblem::Part& part : problem_.parts)
    mix.push_back(part.choices.size() > 1 && part.choices[1].is_exact ? 1 : 0);
  return mix;
}

std::vector<Tensor> PartsInTrial::run(const Mix& mix, const std::vector<Tensor>& inputs) const {
  return pass_through(divided_, inputs, [&](std::size_t part, const std::vector<Tensor>& own) {
    return parts_[part].ways[mix[part]].running->run(own);
  });
}

Pipeline PartsInTrial::build(const Mix& mix) const {
  std::vector<std::vector<Compute>> computes(planned_.stages.size());
  for (std::size_t part = 0; part < parts_.size(); ++part)
    computes[parts_[part].stage].push_back(parts_[part].ways[mix[part]].compute);
  Pipeline pipeline = planned_;
  for (std::size_t stage = computes.size(); stage-- > 0;) {
    pipeline.stages[stage].compute = computes[stage].front();
    if (divisions_[stage])
      pipeline = with_parts(std::move(pipeline), stage, *divisions_[stage], computes[stage]);
  }
  return pipeline;
}

}  // namespace sluice
