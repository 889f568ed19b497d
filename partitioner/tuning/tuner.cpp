#include "partitioner/tuning/tuner.h"

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "gpu/modules.h"
#include "partitioner/assignment.h"
#include "partitioner/compare.h"
#include "partitioner/engines.h"
#include "partitioner/tuning/parts_in_trial.h"
#include "partitioner/tuning/race.h"
#include "partitioner/tuning/real_samples.h"
#include "platform/cgroup.h"
#include "platform/machine.h"

namespace sluice {
namespace {

constexpr std::size_t kPartsInStage = 8;

// Below these, a second engine's memory and start-up are worth more than its kernels.
constexpr double kLeastSecondsToTune = 2e-3;
constexpr std::uint64_t kLeastWeightsToTune = 64U << 10U;

// A trial holds each way's copy of the weights, and two whole pipelines.
constexpr std::uint64_t kCopiesOfWeightsInTrial = 12;

constexpr double kLeastGainOfAnEngine = 1.015;
constexpr double kLeastGainOfAnythingElse = 1.05;  // they cost precision, or a GPU's memory

// Other requests will have somewhat larger errors than the largest of a few samples.
constexpr double kShareOfToleranceToUse = 0.75;

bool is_on_cuda(const Stage& stage) {
  return std::ranges::count(stage.devices, Device::Kind::kCuda, &Device::kind) > 0;
}

bool has_room_for_trials(const Pipeline& pipeline) {
  return kCopiesOfWeightsInTrial * pipeline.weight_bytes() <= usable_memory_bytes();
}

std::optional<std::string> why_not_lowered(const Pipeline& pipeline) {
  if (!pipeline.states.empty()) return "errors would add up along a sequence, which samples cannot show";
  if (pipeline.has_remote_replica())
    return "stages on other hosts cannot be tried from here; give each host its own";
  if (!has_room_for_trials(pipeline))
    return fmt::format("its trials need {} of memory",
                       format_bytes(kCopiesOfWeightsInTrial * pipeline.weight_bytes()));
  return std::nullopt;
}

bool limits_memory(const PartitionOptions& options) {
  return !options.memory.empty() || options.has_memory_limit;
}

bool may_gain_from_engines(const Plan& plan, const Source& source, const PartitionOptions& options) {
  const auto has_choice = [](const Stage& stage) {
    return stage.compute.engine.empty() && std::ranges::all_of(stage.devices, &Device::is_cpu) &&
           stage.model->weight_bytes() >= kLeastWeightsToTune && engines_for(*stage.model).size() > 1;
  };
  const bool is_a_plan_already = source.kind == Source::Kind::kBundle;
  const bool is_short_of_memory = limits_memory(options) || !has_room_for_trials(plan.pipeline);
  return !is_a_plan_already && !is_short_of_memory && std::ranges::any_of(plan.pipeline.stages, has_choice) &&
         (!plan.forecast || plan.forecast->latency >= kLeastSecondsToTune);
}

std::string describe_computes(const Pipeline& pipeline) {
  std::map<std::string, std::size_t> counts;
  for (const Stage& stage : pipeline.stages) ++counts[describe(stage.compute)];
  counts.erase("");
  std::vector<std::string> phrases;
  for (const auto& [how, count] : counts)
    phrases.push_back(count == pipeline.stages.size()
                          ? how
                          : fmt::format("{} in {} of {} stages", how, count, pipeline.stages.size()));
  return phrases.empty() ? "the model as written" : fmt::format("{}", fmt::join(phrases, " and "));
}

class Tuner {
 public:
  Tuner(Plan plan, const Source& source, const PartitionOptions& options)
      : plan_(std::move(plan)), source_(source), options_(options), best_(plan_.pipeline) {
    load_ = {arrange_inputs(best_.pipeline.signature,
                            find_sample(best_.pipeline, options.sample, *best_.running).inputs),
             {},
             best_.pipeline.batch};
    const Clock::time_point began = Clock::now();
    best_.running->run(load_.batch_inputs());
    latency_ = seconds_of(Clock::now() - began);
    load_.duration = duration_of(std::clamp(100 * latency_, 0.02, 0.4));
  }

  void choose_engines() {
    if (latency_ < kLeastSecondsToTune) return;
    const std::size_t parts = source_.kind == Source::Kind::kModel ? parts_in_stage() : 1;
    log::info("timing the model's parts in each engine");
    try_engines(PartsInTrial(best_.pipeline, {parts, true}, load_.batch_inputs()));
  }

  void choose_precisions(double tolerance) {
    const RealSamples& samples = samples_.emplace(options_.samples, source_);
    log::info("timing the model's parts in each engine and precision");
    const PartsInTrial parts(best_.pipeline, {parts_in_stage(), !limits_memory(options_), true},
                             load_.batch_inputs());
    try_engines(parts);
    Lowering outcome{tolerance, samples.searched_count(), samples.held_out_count()};
    // If the held-out samples refuse a mix, the search has one more chance, with more to spare.
    for (const double limit : {kShareOfToleranceToUse * tolerance, kShareOfToleranceToUse * tolerance / 2}) {
      const Mix mix = fastest_mix_within(parts.problem(), limit, [&](const Mix& tried) {
        return samples.searched_error(std::bind_front(&PartsInTrial::run, &parts, tried));
      });
      if (mix == fastest_exact_mix(parts.problem())) break;
      Contender lowered(parts.build(mix));
      const double error = samples.held_out_error(run_on(lowered));
      log::info("{} errs by {:.2g} on the held-out samples", describe_computes(lowered.pipeline), error);
      if (error > tolerance) continue;
      outcome.gain = challenge(std::move(lowered), kLeastGainOfAnythingElse).value_or(1);
      break;
    }
    outcome.error = samples.searched_error(run_on(best_));
    outcome.held_out_error = samples.held_out_error(run_on(best_));
    plan_.lowering = outcome;
  }

  void choose_ways_to_drive_gpus() {
    try_on_gpus("CUDA graphs",
                [](Stage& stage) { stage.compute.cuda_graphs |= engine_for(stage).has_cuda_graphs(); });
    if (std::ranges::count_if(best_.pipeline.stages, is_on_cuda) > 1)
      try_on_gpus("ordering by events", [](Stage& stage) { stage.compute.order_by_events = true; });
    if (!options_.replicas || !options_.memory.empty()) return;
    try_on_gpus("two replicas on each GPU", [](Stage& stage) {
      for (const Device& gpu : gpus_among(stage.devices)) {
        if (std::ranges::count(stage.devices, gpu) == 1) stage.devices.push_back(gpu);
      }
    });
  }

  Plan plan() && {
    if (best_.trial.rate == 0 && !plan_.forecast) best_.trial = time_under_load(*best_.running, load_);
    if (has_changed_ || !plan_.forecast)
      plan_.forecast = {best_.trial.rate, best_.trial.latency, best_.trial.bottleneck,
                        plan_.forecast.value_or(Forecast()).gap, true};
    if (best_.pipeline.stages.size() > plan_.pipeline.stages.size()) {
      const auto slowest = index_of(best_.pipeline.stages, best_.trial.bottleneck);
      number_stages(best_.pipeline, source_);
      if (slowest && plan_.forecast) plan_.forecast->bottleneck = best_.pipeline.stages[*slowest].name;
    }
    plan_.pipeline = std::move(best_.pipeline);
    return std::move(plan_);
  }

 private:
  // Stages that the user has counted or cut stay whole.
  std::size_t parts_in_stage() const { return options_.stages || !options_.cuts.empty() ? 1 : kPartsInStage; }

  static RealSamples::Run run_on(const Contender& contender) {
    return [&contender](const std::vector<Tensor>& inputs) { return contender.running->run(inputs); };
  }

  // An engine may lose more at each cut than another, so one engine for all parts gets a race too.
  void try_engines(const PartsInTrial& parts) {
    if (!parts.has_choices()) return;
    const auto seconds = [&](const Mix& mix) { return seconds_of(parts.problem(), mix); };
    const Mix uniform = parts.in_other_engines();
    const Mix fastest = fastest_exact_mix(parts.problem());
    if (uniform != parts.as_planned() && seconds(uniform) < 1.08 * seconds(parts.as_planned()))
      try_exact(describe_computes(parts.build(uniform)), parts.build(uniform), kLeastGainOfAnEngine);
    if (fastest != uniform &&
        1.01 * seconds(fastest) < std::min(seconds(uniform), seconds(parts.as_planned())))
      try_exact(describe_computes(parts.build(fastest)), parts.build(fastest), kLeastGainOfAnEngine);
  }

  template <typename Change>
  void try_on_gpus(const std::string& name, const Change& change) {
    Pipeline pipeline = best_.pipeline;
    bool differs = false;
    for (Stage& stage : pipeline.stages) {
      const Stage before = stage;
      if (is_on_cuda(stage)) change(stage);
      differs |= stage.compute != before.compute || stage.devices != before.devices;
    }
    if (differs) try_exact(name, std::move(pipeline), kLeastGainOfAnythingElse);
  }

  void try_exact(const std::string& name, Pipeline pipeline, double least_gain) {
    try {
      Contender challenger(std::move(pipeline));
      const double difference = require_same_answers(best_, challenger, load_.inputs);
      require_within_tolerance(challenger);
      if (challenge(std::move(challenger), least_gain, name) && plan_.check)
        plan_.check->largest_difference += difference;
    } catch (const Error& error) {
      if (gpu::fatal_fault()) throw;
      log::info("not using {}: {}", name, error.what());
    }
  }

  // A tolerance may be tighter than the rounding by which two engines differ.
  void require_within_tolerance(const Contender& contender) const {
    if (!samples_) return;
    const RealSamples::Run run = run_on(contender);
    const double error = std::max(samples_->searched_error(run), samples_->held_out_error(run));
    if (error > options_.tolerance) fail("it errs by {:.2g}, which is over the tolerance", error);
  }

  std::optional<double> challenge(Contender challenger, double least_gain, std::string name = "") {
    if (name.empty()) name = describe_computes(challenger.pipeline);
    log::info("timing {}", name);
    const std::optional<double> gain = race(best_, challenger, load_, least_gain);
    const bool is_too_slow =
        options_.max_latency && challenger.trial.latency > seconds_of(*options_.max_latency);
    if (!gain || is_too_slow) return std::nullopt;
    plan_.reason += fmt::format("; {} then made it {:.2f} times as fast", name, *gain);
    std::swap(best_, challenger);
    has_changed_ = true;
    return gain;
  }

  Plan plan_;
  const Source& source_;
  const PartitionOptions& options_;
  Contender best_;
  Load load_;
  std::optional<RealSamples> samples_;  // with a tolerance
  double latency_ = 0;
  bool has_changed_ = false;
};

}  // namespace

std::string describe_lowering(const Lowering& lowering) {
  return fmt::format("{}; the error is {:.2g} on {}, and {:.2g} on {} held out, for a tolerance of {:g}",
                     lowering.gain > 1
                         ? fmt::format("a lower precision is {:.2f} times as fast", lowering.gain)
                         : "no lower precision is both faster and within the tolerance",
                     lowering.error, count_of(lowering.samples, "sample"), lowering.held_out_error,
                     lowering.held_out, lowering.tolerance);
}

double parse_tolerance(std::string_view text) {
  const double share = parse_number<double>(trim(text)).value_or(0);
  if (share > 0 && share < 1) return share;
  fail("{} is not a tolerance; write a share of each output's largest value, such as 0.01", quote(text));
}

Plan tune(Plan plan, const Source& source, const PartitionOptions& options) {
  double tolerance = options.tolerance.value_or(0);
  if (const auto why = tolerance > 0 ? why_not_lowered(plan.pipeline) : std::nullopt) {
    log::warning("the tolerance has no effect on {}: {}", source.path.string(), *why);
    tolerance = 0;
  }
  if (plan.pipeline.language || plan.pipeline.has_remote_replica()) return plan;
  const bool tries_engines = may_gain_from_engines(plan, source, options);
  const bool tries_gpus = plan.forecast && plan.forecast->timed && plan.pipeline.states.empty() &&
                          std::ranges::any_of(plan.pipeline.stages, is_on_cuda);
  if (tolerance == 0 && !tries_engines && !tries_gpus) return plan;
  try {
    Tuner tuner(plan, source, options);
    if (tolerance > 0) tuner.choose_precisions(tolerance);
    if (tolerance == 0 && tries_engines) tuner.choose_engines();
    if (tries_gpus) tuner.choose_ways_to_drive_gpus();
    return std::move(tuner).plan();
  } catch (const Error& error) {
    if (tolerance > 0 || gpu::fatal_fault()) throw;
    log::info("keeping the plan without further trials: {}", error.what());
    return plan;
  }
}

bool may_gain_from_lowering(const Pipeline& pipeline, double seconds) {
  const auto is_open = [](const Stage& stage) {
    return !stage.compute.precision && stage.model->weight_bytes() >= kLeastWeightsToTune &&
           engine_for(*stage.model).can_flush_underflow();
  };
  return seconds >= kLeastSecondsToTune && !why_not_lowered(pipeline) &&
         std::ranges::any_of(pipeline.stages, is_open);
}

std::optional<LoweringEstimate> estimate_lowering(const Pipeline& pipeline,
                                                  const std::vector<Tensor>& inputs) {
  const auto has_lower_precision = [](const Engine* engine) {
    return !engine->why_absent({}) && std::ranges::any_of(kLowerPrecisions, [&](Precision each) {
      return engine->has_precision(each, {});
    });
  };
  const PartsInTrial parts(pipeline, {2, std::ranges::any_of(engines(), has_lower_precision), true}, inputs);
  const Mix fastest = fastest_mix_within(parts.problem(), 0, [](const Mix& /*any*/) { return 0.0; });
  const double gain =
      seconds_of(parts.problem(), fastest_exact_mix(parts.problem())) / seconds_of(parts.problem(), fastest);
  if (gain < kLeastGainOfAnythingElse) return std::nullopt;
  return LoweringEstimate{describe_computes(parts.build(fastest)), gain,
                          largest_error(parts.run(parts.as_planned(), inputs), parts.run(fastest, inputs))};
}

}  // namespace sluice
