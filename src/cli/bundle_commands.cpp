#include <fmt/ranges.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "deployment/bundle_samples.h"
#include "deployment/destination.h"
#include "deployment/opened_model.h"
#include "engines/registry.h"
#include "partitioner/assignment.h"
#include "partitioner/baseline.h"
#include "partitioner/engines.h"
#include "partitioner/hosts.h"
#include "partitioner/tuning/real_samples.h"
#include "partitioner/written_plan.h"
#include "pipeline/resolve.h"
#include "sites/local/launch.h"

namespace sluice::cli {
namespace {

void print_plan(const Plan& plan, const std::string& folder) {
  print_stages(plan.pipeline);
  std::vector<Row> rows{{}, {"plan", plan.reason}};
  if (const auto& forecast = plan.forecast) {
    rows.push_back(
        {"predicted",
         fmt::format("{:.1f} requests/s, and a latency of {:.4g} ms{}", forecast->rate,
                     1000 * forecast->latency,
                     plan.pipeline.batch > 1 ? fmt::format(" in batches of {}", plan.pipeline.batch) : "")});
    rows.push_back({"bottleneck", forecast->bottleneck});
    rows.push_back({"lower bound", fmt::format("{:.4g} ms for each request, a gap of {:.1f}%",
                                               1000 * forecast->lower_bound(), 100 * forecast->gap)});
  }
  if (plan.check) {
    const bool is_lowered = plan.lowering && plan.lowering->gain > 1;
    rows.push_back(
        {"checked",
         fmt::format("equal to the uncut model{}; the largest relative difference is {:.2g}",
                     is_lowered ? " before its precision was lowered" : "", plan.check->largest_difference)});
    if (!plan.check->gpu_difference.empty())
      rows.push_back(
          {"", "on the CPU as written, that is; with the plan's arithmetic, " + plan.check->gpu_difference});
    if (!plan.check->random_outputs.empty()) {
      rows.push_back({"", fmt::format("except for random outputs, checked by type and rank only: {}",
                                      fmt::join(plan.check->random_outputs, ", "))});
    }
  }
  if (plan.lowering) rows.push_back({"precision", describe_lowering(*plan.lowering)});
  rows.push_back({"bundle", folder});
  print_table("<<", rows);
}

Json plan_json(const Plan& plan, const std::string& folder) {
  Json json{{"bundle", folder}, {"reason", plan.reason}};
  if (plan.forecast)
    json.update({{"predicted_throughput", plan.forecast->rate}, {"forecast", forecast_json(*plan.forecast)}});
  if (plan.check) {
    json["check"] = {{"largest_difference", plan.check->largest_difference},
                     {"random_outputs", plan.check->random_outputs}};
    if (!plan.check->gpu_difference.empty()) json["check"]["gpu_difference"] = plan.check->gpu_difference;
  }
  if (plan.lowering) json["lowering"] = lowering_json(*plan.lowering);
  json.update(pipeline_json(plan.pipeline));
  return json;
}

Json hosts_json(const std::vector<HostFacts>& hosts) {
  Json json = Json::array();
  for (const HostFacts& host : hosts) {
    json.push_back({{"device", host.device.name()},
                    {"cores", host.cores},
                    {"memory_bytes", host.memory_bytes},
                    {"flops", host.speed.flops},
                    {"memory_bytes_per_second", host.speed.bytes_per_second},
                    {"link_bytes_per_second", host.network.bytes_per_second},
                    {"delay_ms", 1000 * seconds_of(host.network.delay)}});
  }
  return json;
}

void print_hosts(const std::vector<HostFacts>& hosts) {
  if (hosts.empty()) return;
  std::vector<Row> rows{{"host", "cores", "memory", "GFLOP/s", "reads GB/s", "link Mbit/s", "delay ms"}};
  for (const HostFacts& host : hosts) {
    rows.push_back({host.device.name(), std::to_string(host.cores), format_bytes(host.memory_bytes),
                    fmt::format("{:.0f}", host.speed.flops / 1e9),
                    fmt::format("{:.1f}", host.speed.bytes_per_second / 1e9),
                    fmt::format("{:.0f}", 8 * host.network.bytes_per_second / 1e6),
                    fmt::format("{:.2f}", 1000 * seconds_of(host.network.delay))});
  }
  rows.emplace_back();
  print_table("<>>>>>>", rows);
}

// A bundle must load. Whether one for a GPU or a host does can show only there.
void require_loadable(const Pipeline& pipeline) {
  for (const Stage& stage : pipeline.stages) {
    if (stage.is_remote() || needs_gpu(*stage.model)) continue;
    Pipeline alone = assign_devices(single_stage(stage.model, stage.where), {first_core({})});
    alone.piece_bytes = piece_bytes_for(alone);
    launch(alone);
  }
}

void warn_of_shared_hosts(const Pipeline& pipeline) {
  std::map<std::string, std::string> stage_at;
  for (const Stage& stage : pipeline.stages) {
    for (const Device& host : hosts_among(stage.devices)) {
      if (const auto [other, is_new] = stage_at.emplace(host.name(), stage.name); !is_new)
        log::warning("{} has {} and {}, so it needs a daemon file with a model for each `stage`", host.name(),
                     quote(other->second), quote(stage.name));
    }
  }
}

Destination destination_of(const Arguments& arguments) {
  if (arguments.format == "kubernetes")
    return {arguments.output,
            Layout::kKubernetes,
            {model_name(arguments), arguments.image, arguments.base_image}};
  if (!arguments.name.empty() || !arguments.image.empty() || !arguments.base_image.empty())
    fail(ErrorCode::kUsage, "--name, --image and --base-image are for --format kubernetes");
  return {arguments.output, arguments.format == "tvm" ? Layout::kTvm : Layout::kBundle};
}

template <typename Planner>
void write_plan(const Arguments& arguments, bool may_ask_hosts, const Planner& planner) {
  PartitionOptions options = partition_options(arguments);
  options.runs_the_plan = false;
  measure_with_first_sample(options);
  const Destination destination = destination_of(arguments);
  const Source source = open_source(arguments.source, source_options(arguments));
  destination.require_room_for(source.pipeline);  // before the long work
  const bool chooses_cuts =
      source.kind == Source::Kind::kModel && options.cuts.empty() && arguments.plan_file.empty();
  if (chooses_cuts && may_ask_hosts && !arguments.offline)
    options.hosts = ask_hosts(options, source.pipeline.remote);
  Plan plan = arguments.plan_file.empty() ? planner(source, options)
                                          : follow_plan(source, arguments.plan_file, options);
  for (const std::string& change : describe_changes(plan.pipeline))
    log::warning("on this machine, {}", change);
  record_room(plan.pipeline, options);
  require_fit_for_hosts(plan.pipeline);
  warn_of_shared_hosts(plan.pipeline);
  if (destination.layout != Layout::kTvm) attach_samples(plan.pipeline, options);
  log::info("writing {}", arguments.output);
  destination.write(plan.pipeline);
  plan.pipeline.is_inline = reason_to_run_inline({.pipeline = plan.pipeline}, {}).has_value();
  if (arguments.json) {
    Json json = plan_json(plan, arguments.output);
    json["hosts"] = hosts_json(options.hosts);
    print_json(json);
  } else {
    print_hosts(options.hosts);
    print_plan(plan, arguments.output);
  }
}

}  // namespace

void partition_command(const Arguments& arguments) {
  write_plan(arguments, true, partition);
}

void export_command(const Arguments& arguments) {
  write_plan(arguments, arguments.stages > 1U || !arguments.memories.empty(),
             [](const Source& source, const PartitionOptions& options) {
               if (options.asks_for_cuts() || options.sets_limits()) return arrange(source, options);
               require_loadable(source.pipeline);
               const bool as_it_is = !options.stages && options.devices.empty() && !options.tolerance;
               return as_it_is ? Plan{cut_for_engines(source.pipeline, source, {}), "exported as it is"}
                               : arrange(source, options);
             });
}

}  // namespace sluice::cli
