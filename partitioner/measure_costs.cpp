#include "partitioner/measure_costs.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "engines/registry.h"
#include "gpu/stage/devices.h"
#include "partitioner/engines.h"
#include "partitioner/gpu_times.h"

namespace sluice {
namespace {

// Round figures: they steer near-ties towards the smaller cut, and timing the candidates corrects the rest.
constexpr double kBytesPerSecond = 30e9;
constexpr double kBytesPerSecondBetweenNumaNodes = 10e9;
constexpr double kSecondsPerTensor = 0.5e-6;

constexpr double kLeastSeconds = 1e-9;  // so that every plan has a rate

// GPU memory left for the driver and for the workspaces of an engine's libraries.
constexpr double kReservedShareOfGpu = 0.1;

CostTable::Pool core_pool(const DevicePools& all, const std::vector<int>& cpus) {
  return {.kind = "cpu",
          .ids = cpus,
          .time_per_byte = 1 / (all.spans_numa_nodes ? kBytesPerSecondBetweenNumaNodes : kBytesPerSecond),
          .time_per_transfer = kSecondsPerTensor};
}

// A pool has one cost for its tensors: that of the host's copies or of its link, whichever is higher.
gpu::CopyCost measure_copies(const DevicePools& all, const Device& own, LinkChoice choice) {
  const auto opened = open_gpu(own);
  gpu::CopyCost cost = gpu::measure_host_copies(opened);
  for (const DevicePools::Pool& pool : all.pools) {
    const Device other = pool.kind == own.kind() ? Device::gpu(pool.kind, pool.ids.back()) : own;
    if (other == own || own.kind() != Device::Kind::kCuda) continue;
    try {
      const gpu::CopyCost link =
          gpu::measure_link(open_gpu(other), opened, *link_gpus(other, own, choice).link);
      cost = {std::max(cost.seconds_per_copy, link.seconds_per_copy),
              std::max(cost.seconds_per_byte, link.seconds_per_byte)};
    } catch (const Error& error) {  // not fatal: replicas need no link
      log::warning("{}", error.what());
    }
  }
  return cost;
}

CostTable::Pool gpu_pool(const DevicePools& all, const DevicePools::Pool& own, const Baseline& baseline,
                         std::size_t batch) {
  const Device first = own.first(1);
  const gpu::CopyCost cost =
      with_context(first.name(), [&] { return measure_copies(all, first, baseline.pipeline().link); });
  CostTable::Pool pool{.kind = std::string(name_of(own.kind)),
                       .ids = own.ids,
                       .time_per_byte = cost.seconds_per_byte,
                       .time_per_transfer = cost.seconds_per_copy};
  for (const int id : own.ids) {
    const double share = (1 - kReservedShareOfGpu) / static_cast<double>(std::ranges::count(own.ids, id));
    const double room = share * static_cast<double>(free_bytes_of(Device::gpu(own.kind, id)));
    pool.memory = std::clamp(room - static_cast<double>(batch * baseline.working_bytes()), 1.0, pool.memory);
  }
  log::info("{} has room for {} of weights", first.name(),
            format_bytes(static_cast<std::uint64_t>(pool.memory)));
  return pool;
}

// Where the times of hosts are measured: on the first CPU device in the plan, or else on all cores.
Device stand_in_for_hosts(const DevicePools& all, const Baseline& baseline) {
  const Device home = baseline.on_cpus(baseline.pipeline(), Device()).stages.front().devices.front();
  const auto cores = std::ranges::find(all.pools, Device::Kind::kCpu, &DevicePools::Pool::kind);
  return cores != all.pools.end() && home.is_cpu() ? cores->first(cores->widths.front()) : home;
}

// With several requests in flight, a round trip is paid once for all of them.
CostTable::Pool host_pool(const std::vector<int>& ids, const Network& network, const Baseline& baseline) {
  return {.kind = "grpc",
          .ids = ids,
          .time_per_byte = 1 / network.bytes_per_second,
          .time_per_transfer =
              seconds_of(network.delay) / static_cast<double>(baseline.pipeline().remote.in_flight)};
}

// The request and its answer cross the network too, though they are no values of the graph.
void charge_the_ends(CostTable::Pool& pool, const Sample& sample) {
  for (CostTable::Timing& timing : pool.timings) {
    if (timing.times.empty()) continue;
    for (const NamedTensor& input : sample.inputs)
      timing.times.front() += pool.time_per_byte * static_cast<double>(payload_bytes(input.tensor));
    for (const Tensor& output : sample.outputs)
      timing.times.back() += pool.time_per_byte * static_cast<double>(payload_bytes(output));
  }
}

CostTable::Pool untimed_pool(const DevicePools& all, const DevicePools::Pool& own, const Baseline& baseline,
                             std::size_t largest_batch) {
  if (own.kind == Device::Kind::kRemote) return host_pool(own.ids, own.network, baseline);
  if (own.first(1).is_gpu()) return gpu_pool(all, own, baseline, largest_batch);
  CostTable::Pool pool = core_pool(all, own.ids);
  pool.kind = name_of(own.kind);
  return pool;
}

// OpenVINO's devices time no single node, so each is taken to be a faster or a slower core.
std::vector<double> scaled_to(const Device& device, std::vector<double> on_a_core, const Baseline& baseline,
                              const std::vector<NamedTensor>& inputs) {
  const auto seconds_on = [&](const Device& place) {
    Pipeline pipeline = baseline.on_cpus(baseline.pipeline(), baseline.core());
    for (std::size_t i = 0; place.is_openvino() && i < pipeline.stages.size(); ++i) {
      if (!runs_on(*pipeline.stages[i].model, place)) continue;
      pipeline.stages[i].devices = {place};
      pipeline.stages[i].compute = baseline.pipeline().stages[i].compute;
    }
    pipeline = cut_for_engines(std::move(pipeline), {}, {baseline.core()});
    double seconds = 0;
    for (const History::Stage& stage :
         pass_one_by_one(pipeline, arrange_inputs(pipeline.signature, inputs)).stages)
      seconds += least_seconds(stage);
    return seconds;
  };
  const double ratio = seconds_on(device) / seconds_on(baseline.core());
  for (double& time : on_a_core) time *= ratio;
  return on_a_core;
}

// The search counts a shared weight for each of its readers, which must not make a model that fits seem not
// to.
void limit_memory(CostTable::Pool& pool, double room, const Baseline& baseline, std::size_t batch) {
  if (room == kUnlimited) return;
  const auto working = static_cast<double>(batch * baseline.working_bytes());
  if (working >= room) {
    fail(
        "the model does not fit: one run may need {} for its tensors, and a device has {}; give it more "
        "memory, or a smaller sample or batch",
        format_bytes(batch * baseline.working_bytes()), format_bytes(static_cast<std::uint64_t>(room)));
  }
  auto whole = static_cast<double>(baseline.pipeline().weight_bytes());
  for (const auto& [input, bytes] : baseline.state_bytes()) whole += bytes;
  if (whole + working > room) pool.memory = std::min(pool.memory, room - working);
}

// The part of a node's time that reading its weights takes follows the memory's speed, and the rest the
// cores'.
void scale_times(CostTable::Pool& pool, const CostGraph& graph, const Speed& here, const Speed& there) {
  for (CostTable::Timing& timing : pool.timings) {
    for (std::size_t node = 0; node < timing.times.size(); ++node) {
      double& time = timing.times[node];
      const double reading = std::min(
          time, graph.nodes[node].weight_bytes / here.bytes_per_second / static_cast<double>(timing.batch));
      time = (reading * here.bytes_per_second / there.bytes_per_second) +
             ((time - reading) * here.flops / there.flops);
    }
  }
}

void scale_to_hosts(CostTable& table, const DevicePools& devices, const Baseline& baseline) {
  if (std::ranges::none_of(devices.pools, [](const auto& pool) { return pool.speed.has_value(); })) return;
  const Device stand_in = stand_in_for_hosts(devices, baseline);
  if (!stand_in.is_cpu()) return;
  const Speed here = time_cores(stand_in);
  for (std::size_t i = 0; i < table.pools.size(); ++i) {
    if (const std::optional<Speed> there = devices.pools[i].speed)
      scale_times(table.pools[i], table.graph, here, *there);
  }
}

void add_costs_of_links(CostTable& table, const DevicePools& devices, const Baseline& baseline) {
  for (std::size_t i = 0; i < table.pools.size(); ++i) {
    if (devices.pools[i].kind == Device::Kind::kRemote) charge_the_ends(table.pools[i], baseline.sample());
  }
  if (std::ranges::count(devices.pools, Device::Kind::kRemote, &DevicePools::Pool::kind) > 0) {
    // Never cut between hosts at a value of unknown size, such as a sequence.
    for (CostGraph::Value& value : table.graph.values) value.fused |= value.bytes == 0;
  }
}

}  // namespace

CostTable measure_costs(PlacementTarget& target, const DevicePools& devices,
                        const std::vector<std::size_t>& batches) {
  const Baseline& baseline = target.baseline();
  CostTable table;
  std::optional<Measurement> first;
  std::map<std::pair<std::string, std::size_t>, std::vector<double>> measured;  // by device and batch size
  const auto time_nodes = [&](const Device& device, std::size_t batch) {
    std::vector<double>& times =
        measured[{device.is_cpu() ? format_cpu_list(device.cpus()) : device.name(), batch}];
    if (!times.empty()) return times;
    const std::vector<NamedTensor> inputs = baseline.batch_of(batch);
    log::info("measuring on {} with {}", device.name(), describe_shapes(inputs));
    times = first ? target.time_nodes(inputs, device) : first.emplace(target.measure(device)).seconds;
    for (double& time : times) time = std::max(kLeastSeconds, time / static_cast<double>(batch));
    return times;
  };
  for (const DevicePools::Pool& own : devices.pools) {
    const bool remote = own.kind == Device::Kind::kRemote;
    CostTable::Pool pool = untimed_pool(devices, own, baseline, batches.back());
    limit_memory(pool, own.room, baseline, batches.back());
    for (const std::size_t width : own.widths) {
      const Device device = remote ? stand_in_for_hosts(devices, baseline) : own.first(width);
      for (const std::size_t batch : batches) {
        pool.timings.push_back({width, batch,
                                device.is_openvino() ? scaled_to(device, time_nodes(baseline.core(), batch),
                                                                 baseline, baseline.batch_of(batch))
                                                     : time_nodes(device, batch)});
      }
    }
    table.pools.push_back(std::move(pool));
  }
  if (first) table.graph = std::move(first->graph);
  scale_to_hosts(table, devices, baseline);
  add_costs_of_links(table, devices, baseline);
  return table;
}

}  // namespace sluice
