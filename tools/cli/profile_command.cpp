#include <cmath>

#include "core/log.h"
#include "core/machine.h"
#include "core/text.h"
#include "profiler/profile.h"
#include "runtime/launch.h"
#include "tools/cli/commands.h"
#include "tools/cli/report.h"

namespace sluice::cli {
namespace {

constexpr int kMostSeconds = 86'400;

Json profile_json(const Profile& result) {
  const LatencySummary& latency = result.latency_ms;
  Json json{{"throughput", result.throughput},
            {"latency_ms",
             {{"mean", latency.mean},
              {"median", latency.median},
              {"min", latency.min},
              {"max", latency.max},
              {"std", latency.deviation},
              {"p99", latency.p99}}},
            {"requests", result.requests},
            {"concurrency", result.concurrency},
            {"peak_memory_bytes", peak_memory_bytes()},
            {"bottleneck", result.bottleneck().name}};
  for (const StageProfile& stage : result.stages) {
    json["stages"].push_back({{"name", stage.name},
                              {"devices", devices_json(stage.devices)},
                              {"service_ms", {{"mean", stage.service_ms}}},
                              {"queue_ms", {{"mean", stage.queue_ms}}},
                              {"capacity", stage.capacity},
                              {"busy", stage.busy}});
  }
  return json;
}

void print_profile(const Profile& result) {
  std::vector<Row> rows{{"stage", "device", "service ms", "queue ms", "capacity/s", "busy"}};
  for (const StageProfile& stage : result.stages) {
    const bool slowest = result.stages.size() > 1 && &stage == &result.bottleneck();
    rows.push_back({stage.name, format_devices(stage.devices), fmt::format("{:.3f}", stage.service_ms),
                    fmt::format("{:.3f}", stage.queue_ms), fmt::format("{:.1f}", stage.capacity),
                    fmt::format("{:.0f}%", 100 * stage.busy), slowest ? "slowest" : ""});
  }
  rows.emplace_back();
  print_table("<<>>>><", rows);
  const LatencySummary& latency = result.latency_ms;
  print_table(
      "<<",
      {{"throughput",
        fmt::format("{:.1f} requests/s, with {} in flight", result.throughput, result.concurrency)},
       {"latency ms",
        fmt::format("mean {:.3f}, median {:.3f}, min {:.3f}, max {:.3f}, std {:.3f}, p99 {:.3f}",
                    latency.mean, latency.median, latency.min, latency.max, latency.deviation, latency.p99)},
       {"peak memory", format_bytes(peak_memory_bytes())}});
}

}  // namespace

void profile_command(const Arguments& arguments) {
  if (std::isnan(arguments.seconds) || arguments.seconds <= 0 || arguments.seconds > kMostSeconds) {
    fail(ErrorCode::kUsage, "--seconds must be above 0 and at most {}", kMostSeconds);
  }
  const PartitionOptions options = partition_options(arguments);
  const Plan plan = plan_for_serving(open_source(arguments.source), options);
  log::info("{}", plan.reason);
  const auto scheduler = launch(plan.pipeline, arguments.concurrency);
  const Sample sample = find_sample(plan.pipeline, options.sample, *scheduler);
  log::info("running for {:g} s with {}", arguments.seconds, describe_shapes(sample.inputs));
  const Profile result = profile(
      *scheduler, arrange_inputs(plan.pipeline.signature, sample.inputs),
      {.duration = std::chrono::duration<double>(arguments.seconds), .concurrency = arguments.concurrency});
  if (arguments.json) {
    print_json(profile_json(result));
  } else {
    print_profile(result);
  }
}

}  // namespace sluice::cli
