#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "engines/registry.h"
#include "gpu/stage/devices.h"
#include "platform/cgroup.h"
#include "platform/machine.h"

namespace sluice::cli {
namespace {

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

// OpenCL does not tell, and nor does a GPU that another process has to itself.
Json free_bytes_if_known(const Device& device) {
  try {
    return device.kind() == Device::Kind::kCuda ? Json(free_bytes_of(device)) : Json();
  } catch (const Error&) {
    return {};
  }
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

// A kind that is not there is no failure, but its cause is worth knowing.
Json gpus_document() {
  Json json{{"gpus", Json::array()}, {"gpu_errors", Json::object()}};
  for (const Device::Kind kind : kGpuKinds) {
    try {
      for (const Device& device : list_gpus(kind)) {
        const gpu::DeviceInfo& info = info_of(device);
        Json peers = Json::array();
        for (const int peer : info.peers) peers.push_back(Device::gpu(kind, peer).name());
        json["gpus"].push_back({{"device", device.name()},
                                {"name", info.name},
                                {"memory_bytes", info.memory_bytes},
                                {"free_bytes", free_bytes_if_known(device)},
                                {"peers", peers}});
      }
    } catch (const Error& error) {
      json["gpu_errors"][std::string(name_of(kind))] = error.what();
    }
  }
  return json;
}

void print_onnx_runtime(const Json& json) {
  const auto missing = json.at("missing_libraries").get<std::vector<std::string>>();
  std::string provider =
      json.at("cuda_provider") ? "ready" : "not in this build; $SLUICE_ONNXRUNTIME names another";
  if (!missing.empty()) provider = fmt::format("missing {}", fmt::join(missing, ", "));
  print_table("<<", {{},
                     {"ONNX Runtime", json.at("version")},
                     {"loaded from", json.at("library")},
                     {"CUDA provider", provider}});
}

void print_openvino(const Json& json) {
  std::vector<Row> rows{{}, {"OpenVINO", json.contains("error") ? json.at("error") : json.at("version")}};
  for (const Json& device : json.value("devices", Json::array())) {
    rows.push_back({device.at("device"),
                    fmt::format("{}: {}", device.at("name").get<std::string>(),
                                fmt::join(device.at("precisions").get<std::vector<std::string>>(), ", "))});
  }
  print_table("<<", rows);
}

void print_gpus(const Json& json) {
  std::vector<Row> rows{{}, {"GPU", "name", "memory", "free", "peer access"}};
  for (const Json& gpu : json.at("gpus")) {
    const Json& free = gpu.at("free_bytes");
    rows.push_back({gpu.at("device"), gpu.at("name"), format_bytes(gpu.at("memory_bytes")),
                    free.is_null() ? "" : format_bytes(free),
                    fmt::format("{}", fmt::join(gpu.at("peers").get<std::vector<std::string>>(), " "))});
  }
  rows.resize(json.at("gpus").empty() ? 1 : rows.size());
  print_table("<<>><", rows);
  for (const Json& error : json.at("gpu_errors")) fmt::println("{}", printable(error.get<std::string>()));
}

}  // namespace

void devices_command(const Arguments& arguments) {
  const Topology topology = read_topology();
  const CgroupLimits limits = read_cgroup_limits();
  const Json gpus = gpus_document();
  const Json runtime = onnxruntime_engine().describe_library();
  const Json openvino = openvino_engine().describe_library();
  if (arguments.json) {
    Json json = devices_document(topology, limits);
    json.update(gpus);
    json["onnxruntime"] = runtime;
    json["openvino"] = openvino;
    print_json(json);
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
  print_onnx_runtime(runtime);
  print_openvino(openvino);
  print_gpus(gpus);
}

}  // namespace sluice::cli
