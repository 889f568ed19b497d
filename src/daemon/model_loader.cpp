#include "daemon/model_loader.h"

#include <algorithm>

#include "core/files.h"
#include "core/log.h"
#include "core/scratch_dir.h"
#include "core/text.h"
#include "gpu/devices.h"
#include "numpy/npz.h"
#include "partitioner/batch_probe.h"
#include "partitioner/dealing.h"
#include "pipeline/checksum.h"

namespace sluice {
namespace {

// Takes all of the scheduler's credits at once. Returns one of the errors, if there are any.
std::optional<Error> run_on_every_replica(const TensorList& inputs, Scheduler& running) {
  std::vector<std::future<Answer>> answers;
  while (answers.size() < running.credits()) answers.push_back(running.submit(inputs));
  std::optional<Error> error;
  for (auto& future : answers) {
    if (const Answer answer = future.get(); answer.error) error = answer.error;
  }
  return error;
}

// The engine plans its memory on each replica's first runs. Nothing if no request that we can make up runs.
std::optional<TensorList> warm_up(const ModelConfig& config, const Pipeline& pipeline, Scheduler& running) {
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
                     Scheduler& running) {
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

// Gives the reason if it cannot be batched. A GPU may round a batch differently from its members, above all
// in TF32 and FP16, so there the CPU has the last word.
std::optional<std::string> obstacle_to_batching(Pipeline pipeline, const std::optional<TensorList>& sample,
                                                Scheduler& running) {
  if (!sample) return "it runs on no sample";
  try {
    try {
      require_independent_rows(pipeline.signature, *sample, running);
    } catch (const RowsDiffer&) {
      if (!has_gpu_stage_that_cpus_can_run(pipeline)) throw;
      for (Stage& stage : pipeline.stages) {
        if (!stage.is_remote() && !stage.model->needs_gpu()) stage.devices = {first_core({})};
      }
      require_independent_rows(pipeline.signature, *sample, *launch(pipeline));
    }
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

bool may_use_more_than_cores(const Pipeline& pipeline) {
  const auto has_gpu = [](const Stage& stage) { return !gpus_among(stage.devices).empty(); };
  return pipeline.has_remote_replica() || std::ranges::any_of(pipeline.stages, has_gpu) ||
         !gpus_for(pipeline, {}).empty();
}

void log_plan(const std::string& model, const Plan& plan) {
  log::info("model {}: {}", model, plan.reason);
  if (plan.forecast) log::info("model {}: {}", model, describe_forecast(*plan.forecast));
  if (plan.check && !plan.check->gpu_difference.empty())
    log::warning("model {} equals the uncut model on the CPU; with the GPU's arithmetic, {}", model,
                 plan.check->gpu_difference);
  for (const Stage& stage : plan.pipeline.stages)
    log::info("model {}: {} on {}", model, stage.name, format_devices(stage.devices));
}

ServedModel serve_plan(const ModelConfig& config, Plan plan) {
  log_plan(config.name, plan);
  for (Stage& stage : plan.pipeline.stages) {
    if (stage.is_remote()) continue;
    if (auto loaded = with_context(stage.where.text(), [&] { return stage.model->loaded(); }))
      stage.model = std::move(loaded);
    if (auto detached = stage.model->detached()) stage.model = std::move(detached);
  }
  std::unique_ptr<Scheduler> scheduler = launch(plan.pipeline, 0);
  const std::optional<std::string> outage = scheduler->outage();
  if (outage) log::warning("model {} is not ready yet: {}", config.name, *outage);
  const std::optional<TensorList> sample = outage ? std::nullopt : warm_up(config, plan.pipeline, *scheduler);

  const bool planner_chose_batch = plan.forecast && config.partition.max_batch;
  const std::size_t max_batch =
      planner_chose_batch ? plan.pipeline.batch : config.max_batch.value_or(plan.pipeline.batch);
  Entrance::Options entrance{config.queue, max_batch, config.max_batch_delay};
  std::optional<std::string> obstacle;
  if (max_batch > 1 && !outage) obstacle = obstacle_to_batching(plan.pipeline, sample, *scheduler);
  const bool provisional =
      max_batch > 1 && outage && plan.pipeline.batch == 1;  // a planned batch has been tried
  if (provisional) obstacle = "its rows could not be tried; reload when its hosts serve";
  if (obstacle) {
    log::warning("{}: '{}' has no effect: {}",
                 config.max_batch ? config.max_batch_where.text() : config.source.string(),
                 config.max_batch ? "max_batch" : "batch", *obstacle);
    plan.reason += "; not batched: " + *obstacle;
    entrance.max_batch = 1;
  }
  if (sample && entrance.max_batch > 1 && scheduler->prefers_few_shapes())
    warm_up_batches(config, *sample, entrance.max_batch, *scheduler);
  scheduler->reset_counters();
  return {.name = config.name,
          .signature = plan.pipeline.signature,
          .entrance = std::make_unique<Entrance>(std::move(scheduler), entrance),
          .timeout = config.timeout,
          .stuck_after = config.stuck_after,
          .plan = plan.reason,
          .stage_checksum = config.opening.stage.empty() ? "" : plan.pipeline.stages.front().checksum,
          .provisional = provisional};
}

}  // namespace

bool unchanged(const FileChecksums& files) {
  try {
    return std::ranges::all_of(files,
                               [](const auto& file) { return checksum_of(file.first) == file.second; });
  } catch (const Error&) {
    return false;
  }
}

template <typename Step>
auto ModelLoader::located(const Step& step) const {
  try {
    return step();
  } catch (const Error& error) {
    if (config_.where) fail_at(*config_.where, "{}", error.what());  // in a file, nothing is wrong usage
    throw;
  }
}

// Each file is summed before it is read, so one that changes meanwhile counts as changed at the next reload.
ModelLoader::ModelLoader(ModelConfig config) : config_(std::move(config)) {
  const FileObserver observer([&](const std::filesystem::path& file) {
    if (!ScratchDir::holds(file) && files_.try_emplace(file).second) files_[file] = checksum_of(file);
  });
  located([&] {
    source_ = open_source(config_.source, config_.opening);
    with_context(config_.source.string(), [&] { check_servable(source_.pipeline.signature); });
    if (!config_.sample.empty()) config_.partition.sample.tensors = read_npz(config_.sample);
  });
}

CpuList ModelLoader::chosen_cores() const {
  std::vector<Device> devices = config_.partition.devices;
  if (devices.empty() && source_.kind == Source::Kind::kPipelineFile) {
    for (const Stage& stage : source_.pipeline.stages)
      devices.insert(devices.end(), stage.devices.begin(), stage.devices.end());
  }
  return cpus_of(devices);
}

bool ModelLoader::needs_cores() const {
  const auto unplaced = [](const Stage& stage) { return stage.devices.empty(); };
  return config_.partition.devices.empty() && (source_.kind != Source::Kind::kPipelineFile ||
                                               std::ranges::any_of(source_.pipeline.stages, unplaced));
}

void ModelLoader::give_cores(const CpuList& cpus) {
  PartitionOptions& options = config_.partition;
  const std::vector<Device> together{Device(cpus)};
  if (source_.kind == Source::Kind::kPipelineFile) {
    options.spare_devices = together;
  } else if (located([&] { return may_use_more_than_cores(source_.pipeline); })) {
    source_.pipeline = without_cores(std::move(source_.pipeline));
    options.spare_devices = together;
  } else {
    const bool free_choice = source_.kind == Source::Kind::kModel && !options.stages && options.cuts.empty();
    options.devices = free_choice ? together : single_cores(together);
  }
}

ServedModel ModelLoader::start(const PlanCache* cache) const {
  std::string identity = config_.planning_settings();
  for (const auto& [file, checksum] : files_) identity += checksum;
  return located([&] {
    return serve_plan(config_, cache != nullptr ? cache->plan(source_, config_.partition, identity)
                                                : arrange(source_, config_.partition));
  });
}

}  // namespace sluice
