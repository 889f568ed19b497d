#include "partitioner/device_pools.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "gpu/stage/devices.h"
#include "partitioner/hosts.h"
#include "partitioner/search/cost_table.h"

namespace sluice {
namespace {

// Some processors rank every core by its top frequency. Three kinds are worth measuring.
std::size_t speed_class(const Topology& topology, int cpu) {
  return std::min<std::size_t>(topology.kind_of(cpu), 2);
}

std::pair<std::size_t, std::size_t> domain_of(const Topology& topology, int cpu) {
  return {topology.group_of(cpu, "numa"), topology.group_of(cpu, "L3")};
}

bool spans_numa_nodes(const Topology& topology, const std::vector<int>& cpus) {
  return std::ranges::any_of(cpus, [&](int cpu) {
    return topology.group_of(cpu, "numa") != topology.group_of(cpus.front(), "numa");
  });
}

std::vector<std::size_t> widths_for(const Topology& topology, const std::vector<int>& cpus) {
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> domain_sizes;
  for (const int cpu : cpus) ++domain_sizes[domain_of(topology, cpu)];
  std::size_t common = 0;
  for (const auto& [domain, size] : domain_sizes) common = std::gcd(common, size);
  std::set<std::size_t> widths{common, cpus.size()};
  for (std::size_t width = 1; common % width == 0; width *= 2) widths.insert(width);
  return {widths.begin(), widths.end()};
}

// The largest ratio between two hosts' figures. Memory is exact, and a link's speed is noisy.
double unlikeness(const DevicePools::Pool& one, const DevicePools::Pool& other) {
  if (one.kind != other.kind || one.speed.has_value() != other.speed.has_value()) return kUnlimited;
  const auto ratio = [](double a, double b) { return a == b ? 1 : std::max(a / b, b / a); };
  const Speed mine = one.speed.value_or(Speed());
  const Speed theirs = other.speed.value_or(Speed());
  return std::max({std::pow(ratio(one.room, other.room), 100), ratio(mine.flops, theirs.flops),
                   ratio(mine.bytes_per_second, theirs.bytes_per_second),
                   std::pow(ratio(one.network.bytes_per_second, other.network.bytes_per_second), 0.25)});
}

void require_few_pools(std::size_t count) {
  if (count <= kMostPools) return;
  fail(ErrorCode::kUsage,
       "the devices are of over {} sizes and speeds, which is all that a plan can have; make some alike",
       kMostPools);
}

}  // namespace

Device DevicePools::Pool::first(std::size_t width) const {
  if (own.is_openvino()) return own;
  if (kind != Device::Kind::kCpu) return Device::gpu(kind, ids.front());
  return Device(std::vector(ids.begin(), ids.begin() + static_cast<std::ptrdiff_t>(width)));
}

std::size_t DevicePools::add_gpu(const Device& gpu, double room) {
  auto pool = std::ranges::find_if(pools, [&](const Pool& each) {
    return each.kind == gpu.kind() && each.room == room && describe_gpu(each.first(1)) == describe_gpu(gpu);
  });
  if (pool == pools.end()) pool = pools.insert(pool, {.widths = {1}, .kind = gpu.kind(), .room = room});
  pool->ids.push_back(gpu.index());
  require_few_pools(pools.size());
  return pool - pools.begin();
}

std::size_t DevicePools::add_host(const Device& host, const PartitionOptions& options) {
  constexpr double kWithinNoise = 1.15;
  const Pool own{.widths = {1},
                 .kind = Device::Kind::kRemote,
                 .room = room_on(host, options),
                 .speed = speed_of(host, options),
                 .network = network_to(host, options)};
  std::size_t id = 0;
  for (const Pool& each : pools) id += each.kind == own.kind ? each.ids.size() : 0;

  auto pool = std::ranges::min_element(pools, {}, [&](const Pool& each) { return unlikeness(each, own); });
  const double nearest = pool != pools.end() ? unlikeness(*pool, own) : kUnlimited;
  if (nearest > kWithinNoise && (pools.size() < kMostPools || nearest == kUnlimited))
    pool = pools.insert(pools.end(), own);
  pool->ids.push_back(static_cast<int>(id));
  pool->room = std::min(pool->room, own.room);
  pool->network = {std::min(pool->network.bytes_per_second, own.network.bytes_per_second),
                   std::max(pool->network.delay, own.network.delay)};
  if (pool->speed && own.speed)
    pool->speed = {std::min(pool->speed->flops, own.speed->flops),
                   std::min(pool->speed->bytes_per_second, own.speed->bytes_per_second)};
  require_few_pools(pools.size());
  return pool - pools.begin();
}

std::size_t DevicePools::most_replicas() const {
  std::size_t replicas = 0;
  for (const Pool& pool : pools) replicas += pool.ids.size() / pool.widths.front();
  return replicas;
}

std::optional<Device> DevicePools::sibling_of(const Device& device) const {
  if (!device.is_cpu()) return std::nullopt;
  std::vector<int> cpus;
  for (const int cpu : device.cpus()) {
    if (!siblings.contains(cpu)) return std::nullopt;
    cpus.push_back(siblings.at(cpu));
  }
  return Device(std::move(cpus));
}

DevicePools pool_whole_devices(const Topology& topology, const std::vector<Device>& devices,
                               const PartitionOptions& options) {
  DevicePools result{.spans_numa_nodes = spans_numa_nodes(topology, cpus_of(devices))};
  std::map<std::tuple<std::size_t, std::size_t, double>, std::size_t> pool_of;
  for (const Device& device : devices) {
    const double room = room_on(device, options);
    if (device.is_openvino()) {
      result.pools.push_back({.ids = {static_cast<int>(result.pool_of_device.size())},
                              .widths = {1},
                              .kind = device.kind(),
                              .room = room,
                              .own = device});
      result.pool_of_device.push_back(result.pools.size() - 1);
      continue;
    }
    if (!device.is_cpu()) {
      result.pool_of_device.push_back(device.is_gpu() ? result.add_gpu(device, room)
                                                      : result.add_host(device, options));
      continue;
    }
    const std::vector<int> cpus = device.cpus();
    const auto [known, is_new] =
        pool_of.try_emplace({cpus.size(), speed_class(topology, cpus.back()), room}, result.pools.size());
    result.pool_of_device.push_back(known->second);
    if (is_new) result.pools.push_back({.widths = {cpus.size()}, .room = room});
    std::ranges::copy(cpus, std::back_inserter(result.pools[known->second].ids));
  }
  require_few_pools(result.pools.size());
  return result;
}

DevicePools pool_cores_by_room(const Topology& topology, const std::vector<int>& cpus,
                               const PartitionOptions& options) {
  const std::size_t count = cpus.empty() ? 0 : std::max(cpus.size(), options.stages.value_or(1));
  std::vector<Device> cores;
  for (std::size_t i = 0; i < count; ++i) cores.emplace_back(std::vector{cpus[i * cpus.size() / count]});
  DevicePools result = pool_whole_devices(topology, cores, options);
  result.pool_of_device.clear();
  return result;
}

DevicePools pool_single_cores(const Topology& topology, const std::vector<int>& cpus,
                              std::size_t least_replicas) {
  DevicePools result{.spans_numa_nodes = spans_numa_nodes(topology, cpus)};
  std::vector<int> used;
  std::map<std::size_t, int> first_of_core;
  for (const int cpu : cpus) {
    const std::size_t core = topology.group_of(cpu, "core");
    const int first = core < topology.groups.size() ? first_of_core.emplace(core, cpu).first->second : cpu;
    if (first == cpu) {
      used.push_back(cpu);
    } else {
      result.siblings.emplace(first, cpu);
    }
  }
  if (used.size() < least_replicas) {
    used = cpus;
    result.siblings.clear();
  }
  std::ranges::stable_sort(used, {}, [&](int cpu) { return domain_of(topology, cpu); });
  std::map<std::size_t, std::vector<int>> by_speed;
  for (const int cpu : used) by_speed[speed_class(topology, cpu)].push_back(cpu);
  for (const auto& [speed, alike] : by_speed) result.pools.push_back({alike, widths_for(topology, alike)});
  return result;
}

}  // namespace sluice
