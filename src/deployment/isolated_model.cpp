#include "deployment/isolated_model.h"

#include "base/log.h"
#include "base/text.h"
#include "deployment/deploy.h"
#include "deployment/language_model.h"
#include "deployment/worker_tasks.h"
#include "sites/remote/neighbours.h"
#include "sites/worker/worker_runner.h"

namespace sluice {
namespace {

// For reading, for planning, and for a start with its warm-up. Each may run the model.
Clock::duration longest_step(const ModelConfig& config) {
  return std::chrono::seconds(10) + (3 * config.stuck_after);
}

Deployment deploy_in_worker(const ModelConfig& config, const SavedPlan& saved,
                            const std::shared_ptr<const ScratchDir>& folder) {
  const Pipeline& pipeline = saved.plan.pipeline;
  const auto task = [config, saved](const std::string& details) {
    return encode(WorkerTask(ServeTask{
        config, saved, details.empty() ? std::nullopt : std::optional(decode<Readiness>(details))}));
  };
  auto runner = std::make_unique<worker::WorkerRunner>(worker::WorkerRunner::Options{
      config.name, names_of(pipeline.stages), served_signature(pipeline).outputs.size(), folder,
      longest_step(config), task});
  const auto readiness = decode<Readiness>(runner->details());
  return make_deployment(config, saved.plan, std::make_unique<Batcher>(std::move(runner), Batcher::Options()),
                         readiness);
}

// A request that Sluice made up may crash a model that real ones suit.
Deployment deploy_saved(ModelConfig config, const SavedPlan& saved,
                        const std::shared_ptr<const ScratchDir>& folder) {
  config.partition.sample = decode<SampleHints>(saved.sample);
  if (saved.plan.pipeline.is_inline) return deploy(config, restore(saved));
  const bool has_real_sample = !std::exchange(config.partition.sample, {}).tensors.empty();
  try {
    return deploy_in_worker(config, saved, folder);
  } catch (const worker::Crashed& crash) {
    if (has_real_sample) throw;
    config.warms_up = false;
    Deployment cold = deploy_in_worker(config, saved, folder);
    log::warning("model {} is not warmed up; give it a `sample`: {}", config.name, crash.what());
    return cold;
  }
}

}  // namespace

std::string measure_this_host() {
  const ScratchDir folder(ScratchDir::temporary_folder());
  worker::Process process("measuring", folder.path(), encode(WorkerTask(MeasureTask())));
  std::string report =
      process.await_reply(std::chrono::minutes(1), [] { return "while measuring this host"; });
  process.await_exit();
  return report;
}

IsolatedModel::IsolatedModel(ModelConfig config) : config_(std::move(config)) {
  located(config_, [&] { open(); });
}

IsolatedModel::~IsolatedModel() = default;

void IsolatedModel::open() {
  planner_.reset();
  planner_ = std::make_unique<worker::Process>(
      config_.name, folder_->path(), encode(WorkerTask(OpenTask{config_, folder_->path() / "stages"})));
  auto opened = decode<Opened>(planner_->await_reply(
      longest_step(config_), [&] { return "while reading " + config_.source.string(); }));
  needs_ = std::move(opened.needs);
  signature_ = std::move(opened.signature);
}

std::string IsolatedModel::plan(const CpuList& cores, const std::optional<std::filesystem::path>& cache) {
  planner_->channel().send(encode(PlanOrder{cores, cache}));
  try {
    return planner_->await_reply(longest_step(config_),
                                 [&] { return "while planning " + config_.source.string(); });
  } catch (const worker::Crashed& crash) {
    if (!cache) throw;
    log::warning("model {} is placed without measuring; give it a `sample`: {}", config_.name, crash.what());
    open();
    return plan(cores, std::nullopt);
  }
}

Deployment IsolatedModel::deploy(const CpuList& cores, const std::optional<std::filesystem::path>& cache) {
  return located(config_, [&] {
    const auto saved = decode<SavedPlan>(plan(cores, cache));
    planner_->await_exit();
    planner_.reset();
    Deployment deployment = deploy_saved(config_, saved, folder_);
    add_language_model(deployment, config_, saved.plan.pipeline,
                       [](const ModelConfig& text) { return IsolatedModel(text).deploy({}, std::nullopt); });
    deployment.files = saved.sources;
    deployment.stage_checksum = saved.checksum;
    if (!saved.next_hosts.empty())
      deployment.neighbours =
          remote::Neighbours::make(config_.opening.stage, saved.next_hosts, config_.opening.remote);
    return deployment;
  });
}

}  // namespace sluice
