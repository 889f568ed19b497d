#pragma once

#include <map>
#include <optional>

#include "partitioner/plan.h"
#include "partitioner/search/cost_table.h"
#include "platform/device.h"
#include "platform/machine.h"

namespace sluice {

// The cores, GPUs and hosts that a plan may use, sorted into sets that are alike.
struct DevicePools {
  struct Pool {
    std::vector<int> ids;             // CPUs that share a NUMA node and a cache are neighbours
    std::vector<std::size_t> widths;  // replica widths worth trying; each divides the next
    Device::Kind kind = Device::Kind::kCpu;
    double room = kUnlimited;    // of each replica, as `room_on` gives it
    std::optional<Speed> speed;  // of hosts that were measured
    Network network;             // to hosts
    Device own;  // of a pool that has one of OpenVINO's devices, whose id is its place among all

    Device first(std::size_t width) const;  // the pool's first `width` devices, as one replica
  };

  std::vector<Pool> pools;
  std::map<int, int> siblings;  // the SMT threads that the pools leave idle, by the CPU that they do use
  std::vector<std::size_t> pool_of_device;  // empty unless the devices are kept whole
  bool spans_numa_nodes = false;

  std::size_t most_replicas() const;

  // Adds the GPU to the pool of its make and free memory, and returns that pool's index.
  std::size_t add_gpu(const Device& gpu, double room = kUnlimited);

  // Hosts that are nearly alike share a pool, which gets the lesser of each figure. Their ids count them, in
  // the order in which they were named.
  std::size_t add_host(const Device& host, const PartitionOptions& options);

  // The SMT siblings of the device's cores, if each core has an idle one.
  std::optional<Device> sibling_of(const Device& device) const;
};

// Pools the devices without splitting them: each holds one replica.
DevicePools pool_whole_devices(const Topology& topology, const std::vector<Device>& devices,
                               const PartitionOptions& options = {});

// Each core is a device with a room of its own. If more stages are asked for, each of those is, so that a
// bundle can be cut here for hosts that are named later.
DevicePools pool_cores_by_room(const Topology& topology, const std::vector<int>& cpus,
                               const PartitionOptions& options);

// Takes one thread of each core, unless that makes fewer than `least_replicas`. A replica stays within a
// cache, or takes its whole pool.
DevicePools pool_single_cores(const Topology& topology, const std::vector<int>& cpus,
                              std::size_t least_replicas);

}  // namespace sluice
