#pragma once

#include <map>
#include <optional>

#include "core/device.h"
#include "core/machine.h"

namespace sluice {

// The cores, GPUs and hosts that a plan may use, sorted into sets that are alike.
struct DevicePools {
  struct Pool {
    std::vector<int> ids;             // CPUs that share a NUMA node and a cache are neighbours
    std::vector<std::size_t> widths;  // of the replicas worth trying; each divides the next
    Device::Kind kind = Device::Kind::kCpu;

    Device first(std::size_t width) const;  // a replica of that width
  };

  std::vector<Pool> pools;
  std::map<int, int> siblings;  // the SMT threads that the pools leave idle, by the CPU that they do use
  std::vector<std::size_t> pool_of_device;  // if the devices are kept whole
  bool spans_numa_nodes = false;

  std::size_t most_seats() const;

  // To the pool of its make and free memory, whose index it returns.
  std::size_t add_gpu(const Device& gpu);

  // Hosts are taken to be alike. Their ids count them, in the order in which they were named.
  std::size_t add_host();

  // The same cores' other threads, if they all have one to spare.
  std::optional<Device> sibling_of(const Device& device) const;
};

// Each of the devices is one replica's.
DevicePools pool_whole_devices(const Topology& topology, const std::vector<Device>& devices);

// Takes one thread of each core, unless that makes fewer than `least_seats`. A replica stays within a cache,
// or takes its whole pool.
DevicePools pool_single_cores(const Topology& topology, const std::vector<int>& cpus,
                              std::size_t least_seats);

}  // namespace sluice
