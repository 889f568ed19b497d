#include "core/machine.h"

#include <hwloc.h>
#include <malloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <memory>

#include "core/cgroup.h"
#include "core/error.h"
#include "core/text.h"

namespace sluice {
namespace {

std::uint64_t capacity_of(const hwloc_obj& object) {
  if (object.type == HWLOC_OBJ_NUMANODE) return object.attr->numanode.local_memory;
  return hwloc_obj_type_is_cache(object.type) != 0 ? object.attr->cache.size : 0;
}

std::uint64_t bytes_in_status(std::string_view key) {
  std::ifstream status("/proc/self/status");
  std::uint64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == key) status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace

const std::vector<int>& allowed_cpus() {
  static const std::vector<int> cpus = [] {
    std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE> mask{};
    // The main thread's mask: the caller may be pinned.
    if (sched_getaffinity(getpid(), sizeof mask, mask.data()) != 0) fail("cannot read the CPU affinity mask");
    std::vector<int> found;
    for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) found.push_back(cpu);
    }
    return found;
  }();
  return cpus;
}

const std::vector<int>& usable_cpus() {
  static const std::vector<int> cpus = [] {
    std::vector<int> usable = allowed_cpus();
    if (const auto quota = read_cgroup_limits().cpus) {
      usable.resize(std::min(usable.size(), static_cast<std::size_t>(std::ceil(*quota))));
    }
    return usable;
  }();
  return cpus;
}

Topology read_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) fail("cannot read the CPU topology");
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(handle, hwloc_topology_destroy);
  if (hwloc_topology_load(handle) != 0) fail("cannot read the CPU topology");

  Topology topology;
  if (hwloc_obj_t package = hwloc_get_obj_by_type(handle, HWLOC_OBJ_PACKAGE, 0)) {
    if (const char* model = hwloc_obj_get_info_by_name(package, "CPUModel")) topology.cpu_model = trim(model);
  }
  for (const auto& [type, kind] : {std::pair{HWLOC_OBJ_CORE, "core"},
                                   {HWLOC_OBJ_L1CACHE, "L1d"},
                                   {HWLOC_OBJ_L2CACHE, "L2"},
                                   {HWLOC_OBJ_L3CACHE, "L3"},
                                   {HWLOC_OBJ_NUMANODE, "numa"}}) {
    for (hwloc_obj_t object = nullptr;
         (object = hwloc_get_next_obj_by_type(handle, type, object)) != nullptr;) {
      CpuGroup group{.kind = kind, .bytes = capacity_of(*object)};
      std::ranges::copy_if(allowed_cpus(), std::back_inserter(group.cpus),
                           [&](int cpu) { return hwloc_bitmap_isset(object->cpuset, cpu) != 0; });
      if (!group.cpus.empty()) topology.groups.push_back(std::move(group));
    }
  }
  return topology;
}

std::uint64_t resident_memory_bytes() {
  return bytes_in_status("VmRSS:");
}

// getrusage would include the peak of the parent that forked us.
std::uint64_t peak_memory_bytes() {
  return bytes_in_status("VmHWM:");
}

void release_free_memory() {
  malloc_trim(0);
}

}  // namespace sluice
