#include "deployment/warm_up.h"

#include <algorithm>

#include "base/log.h"
#include "deployment/language_model.h"
#include "engines/registry.h"
#include "gpu/modules.h"
#include "partitioner/assignment.h"
#include "partitioner/batch_probe.h"
#include "partitioner/engines.h"

namespace sluice {
namespace {

// Takes all of the runner's credits at once. Returns one of the errors, if there are any.
std::optional<Error> run_on_every_replica(const TensorList& inputs, Batcher& running) {
  std::vector<std::future<Answer>> answers;
  while (answers.size() < running.runner().traits().credits) answers.push_back(running.submit(inputs));
  std::optional<Error> error;
  for (auto& future : answers) {
    if (const Answer answer = future.get(); answer.error) error = answer.error;
  }
  return error;
}

// The engine plans its memory on each replica's first runs. Nothing if no request that we can make up runs.
std::optional<TensorList> run_sample(const ModelConfig& config, const Pipeline& pipeline, Batcher& running) {
  try {
    TensorList inputs =
        arrange_inputs(pipeline.signature, find_sample(pipeline, config.partition.sample, running).inputs);
    run_on_every_replica(inputs, running);
    return inputs;
  } catch (const Error& error) {
    if (!config.sample.empty() || gpu::fatal_fault()) throw;
    log::warning("model {} is not warmed up; give it a `sample`: {}", config.name, error.what());
    return std::nullopt;
  }
}

// Has each replica build its plans for the sizes that batches are padded to, so that no request waits for
// that.
void warm_up_batches(const ModelConfig& config, const TensorList& sample, std::size_t max_batch,
                     Batcher& running) {
  constexpr std::size_t kMostWarmedRows = 256;
  const std::size_t rows = rows_of(sample);
  const auto parts = split_rows(sample, std::array{std::size_t{1}, rows - 1});
  if (!parts) return;
  for (std::size_t size = 1; size <= kMostWarmedRows && size < 2 * max_batch; size *= 2) {
    const TensorList batch = join_rows(std::array{&parts->front()}, std::min(size, max_batch));
    if (const std::optional<Error> error = run_on_every_replica(batch, running)) {
      log::warning("model {} fails on a batch of {} rows; lower its `max_batch`: {}", config.name,
                   rows_of(batch), error->what());
      return;
    }
  }
}

// A GPU or another engine may round a batch differently from its members, above all in a lower precision. So
// the model as written has the last word, on a core.
template <typename Probe>
auto probe_exactly(Pipeline pipeline, Batcher& running, const Probe& probe) {
  try {
    return probe(running);
  } catch (const RowsDiffer&) {
    if (!rounds_differently(pipeline)) throw;
    for (Stage& stage : pipeline.stages) {
      if (!stage.is_remote() && !needs_gpu(*stage.model)) stage.devices = {first_core({})};
    }
    return probe(*launch(as_written(pipeline)));
  }
}

std::optional<std::string> why_not_batched(const Pipeline& pipeline, const std::optional<TensorList>& sample,
                                           Batcher& running) {
  if (!sample) return "it runs on no sample";
  try {
    probe_exactly(pipeline, running,
                  [&](Batcher& batcher) { probe_rows(pipeline.signature, *sample, batcher); });
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

void try_padding(const ModelConfig& config, const Pipeline& pipeline, const std::optional<TensorList>& sample,
                 Batcher& running, Readiness& readiness) {
  try {
    if (readiness.max_batch <= 1) fail("it is not batched");
    if (!sample) fail("it has run no sample");
    readiness.padding = probe_exactly(pipeline, running, [&](Batcher& batcher) {
      return probe_padding(pipeline.signature, config.pad, *sample, batcher);
    });
  } catch (const Error& error) {
    readiness.not_padded = error.what();
    log::warning("{}: 'pad' has no effect: {}", config.where.value_or(Location()).text(), error.what());
  }
}

void turn_batching_off(const ModelConfig& config, Readiness& readiness) {
  log::warning("{}: '{}' has no effect: {}",
               config.max_batch ? config.max_batch_where.text() : config.source.string(),
               config.max_batch ? "max_batch" : "batch", readiness.not_batched);
  readiness.max_batch = 1;
}

}  // namespace

Readiness warm_up(const ModelConfig& config, const Plan& plan, Batcher& running,
                  const std::optional<Readiness>& known) {
  const Pipeline& pipeline = plan.pipeline;
  const std::optional<std::string> outage = running.runner().outage();
  if (outage && config.warms_up) log::warning("model {} is not ready yet: {}", config.name, *outage);
  if (pipeline.runs_steps()) {
    if (!outage && config.warms_up && config.opening.stage.empty()) warm_up_language_model(pipeline, running);
    running.runner().reset_counters(kKeptRuns);
    return {};
  }
  const std::optional<TensorList> sample =
      outage || !config.warms_up ? std::nullopt : run_sample(config, pipeline, running);

  const bool planner_chose_batch = plan.forecast && config.partition.max_batch && config.warms_up;
  Readiness readiness = known.value_or(
      Readiness{planner_chose_batch ? pipeline.batch : config.max_batch.value_or(pipeline.batch)});
  if (!known && readiness.max_batch > 1) {
    readiness.not_batched = plan.rows.objection;
    if (readiness.not_batched.empty() && !outage)
      readiness.not_batched = why_not_batched(pipeline, sample, running).value_or("");
    if (!readiness.not_batched.empty()) turn_batching_off(config, readiness);
  }
  if (!known && !config.pad.empty()) try_padding(config, pipeline, sample, running, readiness);
  if (sample && readiness.max_batch > 1 && running.runner().traits().prefers_few_shapes)
    warm_up_batches(config, *sample, readiness.max_batch, running);
  running.runner().reset_counters(kKeptRuns);
  return readiness;
}

}  // namespace sluice
