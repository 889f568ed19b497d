#include "deployment/worker_main.h"

#include <csignal>

#include "base/log.h"
#include "base/text.h"
#include "deployment/opened_model.h"
#include "deployment/trusted_inputs.h"
#include "deployment/worker_tasks.h"
#include "partitioner/hosts.h"
#include "sites/worker/call_server.h"

namespace sluice {
namespace {

void log_plan(const std::string& model, const Plan& plan) {
  log::info("model {}: {}", model, plan.reason);
  if (plan.forecast) log::info("model {}: {}", model, describe_forecast(*plan.forecast));
  if (plan.lowering) log::info("model {}: {}", model, describe_lowering(*plan.lowering));
  if (plan.check && !plan.check->gpu_difference.empty())
    log::warning("model {} equals the uncut model on the CPU as written; with the plan's arithmetic, {}",
                 model, plan.check->gpu_difference);
  if (plan.pipeline.is_inline) return;
  for (const Stage& stage : plan.pipeline.stages)
    log::info("model {}: {} on {}", model, stage.name, format_devices(stage.devices));
}

void perform(worker::DaemonLink& daemon, const OpenTask& task) {
  OpenedModel model(task.config);
  const Signature signature = without_states(model.source().pipeline);
  task.config.limits.require_fit(signature);
  padding_for(signature, task.config.pad);
  daemon.reply(encode(Opened{model.core_needs(), signature}));

  const auto order = decode<PlanOrder>(daemon.receive());
  if (!order.cores.empty()) model.give_cores(order.cores);
  const PlanCache cache(order.cache.value_or(""), task.config.name);
  Plan plan = model.plan(order.cache ? &cache : nullptr);
  const bool was_cut = (model.source().kind == Source::Kind::kModel ||
                        plan.pipeline.stages.size() > model.source().pipeline.stages.size()) &&
                       !plan.pipeline.has_remote_replica();
  require_ranges_for_trusted_inputs(was_cut ? model.source().pipeline : plan.pipeline, task.config.limits);
  if (plan.pipeline.is_inline) launch(plan.pipeline);  // if loading it can crash, it does so here
  log_plan(task.config.name, plan);
  plan.pipeline = model.optimized(std::move(plan.pipeline), cache);
  daemon.reply(encode(save_plan(model, std::move(plan), task.folder)));
}

void perform(worker::DaemonLink& daemon, const ServeTask& task) {
  ModelConfig config = task.config;
  worker::CallServer server(
      daemon, {names_of(task.saved.plan.pipeline.stages), config.max_memory, config.stuck_after});
  config.partition.sample = decode<SampleHints>(task.saved.sample);
  std::optional<Plan> plan = restore(task.saved);
  std::unique_ptr<Scheduler> owned = make_scheduler(plan->pipeline);
  Scheduler& scheduler = *owned;
  scheduler.publish_open_runs(server.open_run_counts());
  Batcher for_warming_up(std::move(owned), {kDefaultQueueLimit});
  const Readiness readiness = warm_up(config, *plan, for_warming_up, task.known);
  plan.reset();
  server.serve(scheduler, encode(readiness));
}

void perform(worker::DaemonLink& daemon, const MeasureTask& /*task*/) {
  daemon.reply(describe_this_host());
}

}  // namespace

int run_worker() {
  std::signal(SIGPIPE, SIG_IGN);
  worker::DaemonLink daemon;
  log::never_block();
  try {
    std::visit([&](const auto& task) { perform(daemon, task); }, decode<WorkerTask>(daemon.task()));
    return 0;
  } catch (const worker::Channel::Closed&) {
    for (;;) pause();  // the daemon has gone, and its link is ending the process
  } catch (const std::exception& error) {
    daemon.reply(as_error(error));
    return 1;
  }
}

}  // namespace sluice
