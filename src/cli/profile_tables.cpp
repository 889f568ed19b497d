#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/report.h"

namespace sluice::cli {
namespace {

std::string decimal(const Json& value, int places) {
  return fmt::format("{:.{}f}", value.get<double>(), places);
}

std::string percentage(const Json& share) {
  return fmt::format("{:.0f}%", 100 * share.get<double>());
}

std::string size(const Json& bytes) {
  return format_bytes(bytes.get<std::uint64_t>());
}

void print_stage_tables(const Json& profile) {
  std::vector<Row> flow{
      {"stage", "device", "rate/s", "capacity/s", "busy", "starved", "blocked", "queue", "queue ms"}};
  std::vector<Row> runs{
      {}, {"service ms", "mean", "median", "min", "max", "std", "p99", "transfer", "in", "out", "memory"}};
  for (const Json& stage : profile.at("stages")) {
    const bool slowest = profile.at("stages").size() > 1 && stage.at("name") == profile.at("bottleneck");
    flow.push_back({stage.at("name"),
                    fmt::format("{}", fmt::join(stage.at("devices").get<std::vector<std::string>>(), " ")),
                    decimal(stage.at("rate"), 1), decimal(stage.at("capacity"), 1),
                    percentage(stage.at("busy")), percentage(stage.at("starved")),
                    percentage(stage.at("blocked")), decimal(stage.at("queue_depth"), 1),
                    decimal(stage.at("queue_ms").at("mean"), 3), slowest ? "slowest" : ""});
    Row& row = runs.emplace_back(1, stage.at("name").get<std::string>());
    for (const Json& time : stage.at("service_ms")) row.push_back(decimal(time, 3));
    row.push_back(decimal(stage.at("transfer_ms").at("mean"), 3));
    for (const char* key : {"bytes_in", "bytes_out", "memory_bytes"}) row.push_back(size(stage.at(key)));
  }
  print_table("<<>>>>>>><", flow);
  print_table("<>>>>>>>>>>", runs);
}

void print_loads(const Json& loads, const std::string& title, const char* key) {
  std::vector<Row> rows{{}, {title, "requests/s", "median ms", "p99 ms"}};
  for (const Json& load : loads) {
    const Json& label = load.at(key);
    rows.push_back({label.is_string() ? label.get<std::string>() : dump(label),
                    decimal(load.at("throughput"), 1), decimal(load.at("latency_ms").at("median"), 3),
                    decimal(load.at("latency_ms").at("p99"), 3)});
  }
  print_table("<>>>", rows);
}

void print_operators(const Json& operators) {
  std::vector<Row> rows{{}, {"ms", "of its stage", "stage", "operator", "name"}};
  for (const Json& each : operators) {
    rows.push_back({decimal(each.at("ms"), 3), percentage(each.at("share")), each.at("stage"), each.at("op"),
                    each.at("name")});
  }
  print_table(">><<<", rows);
}

std::string describe_load(const Json& profile) {
  std::string text = profile.contains("concurrency")
                         ? fmt::format("with {} in flight", dump(profile.at("concurrency")))
                         : fmt::format("of {:g} offered", profile.at("offered_rate").get<double>());
  if (profile.at("batch") > 1) text += ", in batches of " + dump(profile.at("batch"));
  if (profile.value("unfinished", 0) > 0)
    text += fmt::format("; {} were given up", dump(profile.at("unfinished")));
  return text;
}

void add_generation(const Json& profile, std::vector<Row>& rows) {
  const Json& tokens = profile.at("generation");
  const auto times = [&](const char* key) {
    return fmt::format("median {} ms, max {} ms", decimal(tokens.at(key).at("median"), 1),
                       decimal(tokens.at(key).at("max"), 1));
  };
  std::vector<std::string> idle;
  for (const Json& stage : profile.at("stages"))
    idle.push_back(stage.at("name").get<std::string>() + " " + percentage(stage.at("idle")));
  rows.insert(rows.end(),
              {{},
               {"decoding", decimal(tokens.at("tokens_per_second"), 1) + " tokens/s"},
               {"reading prompts", decimal(tokens.at("prompt_tokens_per_second"), 1) + " tokens/s"},
               {"first token", times("first_token_ms")},
               {"between tokens", times("between_tokens_ms")},
               {"cache", size(tokens.at("cache_bytes")) + " of " + size(tokens.at("max_cache_bytes"))},
               {"idle", fmt::format("{}", fmt::join(idle, ", "))}});
}

std::string describe_gain(const Json& estimate) {
  if (estimate.is_null()) return "a tolerance would gain nothing on this machine";
  const Json& error = estimate.at("error");
  return fmt::format("with a tolerance, {} could be {} times as fast; on this request {}",
                     estimate.at("how").get<std::string>(), decimal(estimate.at("gain"), 2),
                     std::isinf(error.get<double>()) ? "it changes an output that must be exact"
                                                     : fmt::format("it errs by {:.2g}", error.get<double>()));
}

}  // namespace

void print_profile(const Json& profile) {
  print_stage_tables(profile);
  if (profile.contains("operators")) print_operators(profile.at("operators"));
  if (profile.contains("sweep")) print_loads(profile.at("sweep"), "in flight", "concurrency");
  if (profile.contains("compare")) print_loads(profile.at("compare"), "arrangement", "name");

  std::vector<std::string> latency;
  for (const auto& entry : profile.at("latency_ms").items())
    latency.push_back(entry.key() + " " + decimal(entry.value(), 3));
  std::vector<std::string> inputs;
  for (const Json& input : profile.at("inputs")) {
    inputs.push_back(fmt::format("{} [{}]{}", printable(input.at("name").get<std::string>()),
                                 fmt::join(input.at("shape").get<std::vector<std::int64_t>>(), ", "),
                                 input.at("made_up") == true ? " (made up)" : ""));
  }
  std::vector<Row> rows{{},
                        {"measured on", fmt::format("{}", fmt::join(inputs, ", "))},
                        {"throughput", fmt::format("{} {}/s, {}", decimal(profile.at("throughput"), 1),
                                                   profile.contains("generation") ? "steps" : "requests",
                                                   describe_load(profile))},
                        {"latency ms", fmt::format("{}", fmt::join(latency, ", "))},
                        {"peak memory", size(profile.at("peak_memory_bytes"))},
                        {"bottleneck", profile.at("bottleneck")},
                        {"advice", profile.at("advice")}};
  if (profile.contains("lower_precision"))
    rows.push_back({"precision", describe_gain(profile.at("lower_precision"))});
  if (profile.contains("generation")) add_generation(profile, rows);
  print_table("<<", rows);
}

}  // namespace sluice::cli
