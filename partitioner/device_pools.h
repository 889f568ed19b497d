#pragma once

#include <map>
#include <optional>

#include "platform/device.h"
#include "platform/machine.h"

namespace sluice {

// The cores, GPUs and hosts that a plan may use, sorted into sets that are alike.
struct DevicePools {
  struct Pool {
    std::vector<int> ids;             // CPUs that share a NUMA node and a cache are neighbours
    std::vector<std::size_t> widths;  // replica widths worth trying; each divides the next
    Device::Kind kind = Device::Kind::kCpu;

    Device first(std::size_t width) const;  // the pool's first `width` devices, as one replica
  };

  std::vector<Pool> pools;
  std::map<int, int> siblings;  // the SMT threads that the pools leave idle, by the CPU that they do use
  std::vector<std::size_t> pool_of_device;  // empty unless the devices are kept whole
  bool spans_numa_nodes = false;

  std::size_t most_replicas() const;

  // Adds the GPU to the pool of its make and free memory, and returns that pool's index.
  std::size_t add_gpu(const Device& gpu);

  // Hosts are taken to be alike. Their ids count them, in the order in which they were named.
  std::size_t add_host();

  // The SMT siblings of the device's cores, if each core has an idle one.
  std::optional<Device> sibling_of(const Device& device) const;
};

// Pools the devices without splitting them: each holds one replica.
DevicePools pool_whole_devices(const Topology& topology, const std::vector<Device>& devices);

// Takes one thread of each core, unless that makes fewer than `least_replicas`. A replica stays within a
// cache, or takes its whole pool.
DevicePools pool_single_cores(const Topology& topology, const std::vector<int>& cpus,
                              std::size_t least_replicas);

}  // namespace sluice
