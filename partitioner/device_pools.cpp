#include "partitioner/device_pools.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "gpu/stage/devices.h"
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

void require_few_pools(std::size_t count) {
  if (count <= kMostPools) return;
  fail(ErrorCode::kUsage,
       "the devices are of over {} sizes and speeds, which is all that a plan can have; make some alike",
       kMostPools);
}

}  // namespace

Device DevicePools::Pool::first(std::size_t width) const {
  if (kind != Device::Kind::kCpu) return Device::gpu(kind, ids.front());
  return Device(std::vector(ids.begin(), ids.begin() + static_cast<std::ptrdiff_t>(width)));
}

std::size_t DevicePools::add_gpu(const Device& gpu) {
  auto pool = std::ranges::find_if(pools, [&](const Pool& each) {
    return each.kind == gpu.kind() && describe_gpu(each.first(1)) == describe_gpu(gpu);
  });
  if (pool == pools.end()) pool = pools.insert(pool, {.widths = {1}, .kind = gpu.kind()});
  pool->ids.push_back(gpu.index());
  require_few_pools(pools.size());
  return pool - pools.begin();
}

std::size_t DevicePools::add_host() {
  auto pool = std::ranges::find(pools, Device::Kind::kRemote, &Pool::kind);
  if (pool == pools.end()) pool = pools.insert(pool, {.widths = {1}, .kind = Device::Kind::kRemote});
  pool->ids.push_back(static_cast<int>(pool->ids.size()));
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

DevicePools pool_whole_devices(const Topology& topology, const std::vector<Device>& devices) {
  DevicePools result{.spans_numa_nodes = spans_numa_nodes(topology, cpus_of(devices))};
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> pool_of;
  for (const Device& device : devices) {
    if (!device.is_cpu()) {
      result.pool_of_device.push_back(device.is_gpu() ? result.add_gpu(device) : result.add_host());
      continue;
    }
    const std::vector<int> cpus = device.cpus();
    const auto [known, is_new] =
        pool_of.try_emplace({cpus.size(), speed_class(topology, cpus.back())}, result.pools.size());
    result.pool_of_device.push_back(known->second);
    if (is_new) result.pools.push_back({.widths = {cpus.size()}});
    std::ranges::copy(cpus, std::back_inserter(result.pools[known->second].ids));
  }
  require_few_pools(result.pools.size());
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
