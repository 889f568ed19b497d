#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "base/quantities.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "partitioner/search/cost_file.h"
#include "partitioner/search/search.h"

namespace sluice::cli {
namespace {

constexpr double kLongestBudget = 86'400;

std::vector<CostTable::Pool>::iterator first_pool_of(CostTable& table, const std::string& kind) {
  const auto pool = std::ranges::find(table.pools, kind, &CostTable::Pool::kind);
  if (pool != table.pools.end()) return pool;
  std::vector<std::string> kinds;
  for (const CostTable::Pool& other : table.pools) kinds.push_back(other.kind);
  fail("the table has no times for {}; {}", quote(kind), suggest(kind, kinds));
}

// A device that the table does not list is taken to be like the first of its kind.
void replace_devices(CostTable& table, const std::vector<std::string>& names) {
  std::vector<std::vector<int>> chosen(table.pools.size());
  const auto choose = [&](std::size_t pool, int id) {
    if (std::ranges::find(chosen[pool], id) == chosen[pool].end()) chosen[pool].push_back(id);
  };
  for (const std::string& given : names) {
    const std::string name = lower_case(trim(given));
    const std::string kind = name.substr(0, name.find(':'));
    const std::size_t first = first_pool_of(table, kind) - table.pools.begin();
    std::map<int, std::size_t> pool_of;
    for (std::size_t pool = 0; pool < table.pools.size(); ++pool) {
      if (table.pools[pool].kind != kind) continue;
      for (const int id : table.pools[pool].ids) {
        pool_of[id] = pool;
        if (name == kind) choose(pool, id);
      }
    }
    if (name == kind) continue;
    const auto ids = parse_number_list(name.substr(kind.size() + 1));
    if (!ids) fail("{} is not a device; write {}:0 or {}:0-3", quote(given), kind, kind);
    for (const int id : *ids) choose(pool_of.try_emplace(id, first).first->second, id);
  }
  for (std::size_t pool = 0; pool < chosen.size(); ++pool) table.pools[pool].ids = chosen[pool];
}

// Devices that get a size of their own leave their pool.
void replace_memory(CostTable& table, const std::string& setting) {
  const std::size_t equals = setting.find('=');
  const auto bytes = static_cast<double>(parse_size(setting.substr(equals + 1)));
  const std::string name = equals == std::string::npos ? "" : lower_case(trim(setting.substr(0, equals)));
  const std::string kind = name.empty() ? "" : first_pool_of(table, name.substr(0, name.find(':')))->kind;
  const auto ids = name == kind ? std::nullopt : parse_number_list(name.substr(kind.size() + 1));
  std::size_t found = 0;
  for (std::size_t index = 0, count = table.pools.size(); index < count; ++index) {
    if (!kind.empty() && table.pools[index].kind != kind) continue;
    CostTable::Pool named = table.pools[index];
    const auto is_named = [&](int id) { return name == kind || (ids && std::ranges::count(*ids, id) > 0); };
    std::erase_if(named.ids, std::not_fn(is_named));
    std::erase_if(table.pools[index].ids, is_named);
    named.memory = bytes;
    found += named.ids.size();
    if (table.pools[index].ids.empty()) {
      table.pools[index] = std::move(named);
    } else if (!named.ids.empty()) {
      table.pools.push_back(std::move(named));
    }
  }
  if (name != kind && (!ids || found < ids->size())) fail("{} is not among the devices", quote(name));
  if (table.pools.size() > kMostPools)
    fail("the devices are of over {} sizes and speeds; make some alike", kMostPools);
}

// A bare number is in the table's own unit.
double parse_latency(const CostTable& table, const std::string& text) {
  const std::optional<double> bare = parse_number<double>(trim(text));
  if (!bare && !table.in_seconds)
    fail("the table's times have no unit, so write a bare number, not {}", quote(text));
  const double latency = bare ? *bare : seconds_of(parse_duration(text));
  if (std::isnan(latency) || latency <= 0) fail("it must be above 0");
  return latency;
}

SearchLimits search_limits(const Arguments& arguments, const CostTable& table) {
  if (std::isnan(arguments.budget) || arguments.budget <= 0 || arguments.budget > kLongestBudget) {
    fail(ErrorCode::kUsage, "--budget must be above 0 and at most {}", kLongestBudget);
  }
  SearchLimits limits{.replicas = !arguments.no_replicas,
                      .contiguous = arguments.contiguous,
                      .stages = arguments.stages,
                      .budget = duration_of(arguments.budget)};
  if (arguments.max_batch) limits.most_batch = *arguments.max_batch;
  read_flag("--max-latency", arguments.max_latency, limits.max_latency,
            [&](const std::string& text) { return parse_latency(table, text); });
  return limits;
}

std::string describe_plan(const Placement& placement) {
  const std::size_t stages = placement.group_of_stage.size();
  const std::size_t replicas = placement.groups.front().size();
  if (stages == 1 && replicas > 1)
    return fmt::format("{} replicas of the whole model; no pipeline that was found beats them", replicas);
  if (stages == 1) return "the whole model as one stage; no pipeline that was found beats it";
  return fmt::format("a pipeline of {} stages{}", stages,
                     placement.groups.size() < stages ? ", of which some share a device" : "");
}

Json plan_document(const CostFile& file, const SearchResult& result) {
  const auto& [placement, lower_bound] = result;
  const Estimate expected = estimate(file.table, placement);
  std::vector<ReplicaIds> ids = assign_ids(file.table, placement);
  std::vector<std::vector<std::string>> devices(ids.size());
  for (std::size_t group = 0; group < ids.size(); ++group) {
    for (std::size_t i = 0; i < ids[group].size(); ++i) {
      std::ranges::sort(ids[group][i]);
      devices[group].push_back(file.table.pools[placement.groups[group][i].pool].kind + ":" +
                               format_cpu_list(ids[group][i]));
    }
  }
  const double time = expected.time_per_sample;
  Json json{{"time_per_sample", time},
            {"lower_bound", lower_bound},
            {"gap", time > lower_bound ? (time / lower_bound) - 1 : 0},
            {"throughput", 1 / time},
            {"latency", expected.latency},
            {"batch", placement.batch(file.table)},
            {"bottleneck", devices[expected.bottleneck].front()},
            {"reason", describe_plan(placement)}};
  Json& stages = json["stages"];
  for (const std::size_t group : placement.group_of_stage) {
    stages.push_back({{"device", devices[group].front()},
                      {"devices", devices[group]},
                      {"device_time", expected.groups[group].time_per_sample},
                      {"device_weight_bytes", expected.groups[group].weight_bytes},
                      {"nodes", Json::array()}});
  }
  std::vector<std::pair<std::string, Json>> names;  // since each look-up in an object is linear
  for (std::size_t node = 0; node < file.node_ids.size(); ++node) {
    stages[placement.stage_of[node]]["nodes"].push_back(file.node_ids[node]);
    names.emplace_back(std::to_string(file.node_ids[node]), file.table.graph.nodes[node].name);
  }
  json["node_names"] = Json::object_t(names.begin(), names.end());
  return json;
}

void print_document(const Json& plan, bool in_seconds) {
  const auto time = [&](const Json& value) {
    return in_seconds ? fmt::format("{:.4g} ms", 1000 * value.get<double>())
                      : fmt::format("{:.6g}", value.get<double>());
  };
  std::vector<Row> rows{{"stage", "nodes", "device's time", "device's weights", "devices"}};
  for (const Json& stage : plan.at("stages")) {
    rows.push_back({std::to_string(rows.size() - 1), std::to_string(stage.at("nodes").size()),
                    time(stage.at("device_time")),
                    format_bytes(static_cast<std::uint64_t>(
                        std::min(stage.at("device_weight_bytes").get<double>(), 0x1p63))),
                    fmt::format("{}", fmt::join(stage.at("devices").get<std::vector<std::string>>(), " "))});
  }
  rows.emplace_back();
  print_table("<>>><", rows);
  print_table(
      "<<",
      {{"plan", plan.at("reason")},
       {"predicted",
        fmt::format("{} for each sample, or {:.6g} samples {}", time(plan.at("time_per_sample")),
                    plan.at("throughput").get<double>(), in_seconds ? "a second" : "in a unit of time")},
       {"latency", fmt::format("{}, in batches of {}", time(plan.at("latency")), dump(plan.at("batch")))},
       {"bottleneck", plan.at("bottleneck")},
       {"lower bound", fmt::format("{}, a gap of {:.2f}%", time(plan.at("lower_bound")),
                                   100 * plan.at("gap").get<double>())}});
}

}  // namespace

void plan_command(const Arguments& arguments) {
  const MappedFile text(arguments.source);
  CostFile file = with_context(arguments.source, [&] { return parse_cost_file(text.text()); });
  if (!arguments.devices.empty())
    parse_flag("--device", [&] { replace_devices(file.table, arguments.devices); });
  std::vector<std::string> memories = arguments.memories;  // the more particular size wins
  std::ranges::stable_sort(memories, {}, [](const std::string& each) {
    return std::pair(each.find('=') != std::string::npos, each.find(':') != std::string::npos);
  });
  for (const std::string& setting : memories)
    parse_flag("--memory", [&] { replace_memory(file.table, setting); });
  const SearchLimits limits = search_limits(arguments, file.table);
  const Json plan =
      plan_document(file, with_context(arguments.source, [&] { return search(file.table, limits); }));
  if (arguments.json) {
    print_json(plan);
  } else {
    print_document(plan, file.table.in_seconds);
  }
}

}  // namespace sluice::cli
