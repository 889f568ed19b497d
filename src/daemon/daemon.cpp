#include "daemon/daemon.h"

#include "core/log.h"
#include "core/machine.h"

namespace sluice {
namespace {

using Planner = Plan (*)(const Source&, const PartitionOptions&);

ServedModel load_source(const ModelConfig& config, Planner planner) {
  const Source source = open_source(config.source);
  with_context(config.source.string(), [&] { check_servable(source.pipeline.signature); });
  const Plan plan = planner(source, config.partition);
  log::info("model {}: {}", config.name, plan.reason);
  for (const Stage& stage : plan.pipeline.stages) {
    log::info("model {}: {} on {}", config.name, stage.name, format_devices(stage.devices));
  }
  return {config.name, plan.pipeline.signature, launch(plan.pipeline, config.queue)};
}

ServedModel load(const ModelConfig& config, Planner planner) {
  try {
    return load_source(config, planner);
  } catch (const Error& error) {
    if (config.where) fail_at(*config.where, "{}", error.what());
    throw;
  }
}

}  // namespace

Daemon::Daemon(const DaemonConfig& config) : server_(config.http) {
  for (const ModelConfig& model : config.models) models_.add(load(model, plan_for_serving));
  release_free_memory();
}

Daemon::~Daemon() {
  server_.stop();
}

void check_models(const DaemonConfig& config) {
  for (const ModelConfig& model : config.models) load(model, arrange);
}

}  // namespace sluice
