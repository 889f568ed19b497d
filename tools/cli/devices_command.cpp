#include "core/cgroup.h"
#include "core/machine.h"
#include "core/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/report.h"

namespace sluice::cli {
namespace {

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json devices_document(const Topology& topology, const CgroupLimits& limits) {
  Json json{{"cpu_model", topology.cpu_model},
            {"cpus", allowed_cpus()},
            {"usable_cpus", usable_cpus()},
            {"cores", Json::array()},
            {"core_kinds", topology.core_kinds},
            {"caches", Json::array()},
            {"numa_nodes", Json::array()},
            {"cgroup", {{"cpus", or_null(limits.cpus)}, {"memory_bytes", or_null(limits.memory_bytes)}}}};
  for (const auto& [kind, cpus, bytes] : topology.groups) {
    if (kind == "core") {
      json["cores"].push_back({{"cpus", cpus}});
    } else if (kind == "numa") {
      json["numa_nodes"].push_back({{"cpus", cpus}, {"bytes", bytes}});
    } else {
      json["caches"].push_back({{"level", kind}, {"cpus", cpus}, {"bytes", bytes}});
    }
  }
  return json;
}

}  // namespace

void devices_command(const Arguments& arguments) {
  const Topology topology = read_topology();
  const CgroupLimits limits = read_cgroup_limits();
  if (arguments.json) {
    print_json(devices_document(topology, limits));
    return;
  }
  print_table("<<",
              {{"processor", topology.cpu_model},
               {"allowed", Device(allowed_cpus()).name()},
               {"default", Device(usable_cpus()).name()},
               {"cgroup CPUs", limits.cpus ? fmt::format("{:g}", *limits.cpus) : "no limit"},
               {"cgroup memory", limits.memory_bytes ? format_bytes(*limits.memory_bytes) : "no limit"}});
  std::vector<Row> rows{{}, {"part", "device", "size"}};
  for (const auto& [kind, cpus, bytes] : topology.groups) {
    rows.push_back({kind, Device(cpus).name(), bytes > 0 ? format_bytes(bytes) : ""});
  }
  for (std::size_t kind = 0; kind < topology.core_kinds.size(); ++kind) {
    rows.push_back({kind == 0 ? "fastest cores" : "slower cores", Device(topology.core_kinds[kind]).name()});
  }
  print_table("<<>", rows);
}

}  // namespace sluice::cli
