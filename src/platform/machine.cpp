#include "platform/machine.h"

#include <fcntl.h>
#include <hwloc.h>
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <map>
#include <memory>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "platform/cgroup.h"

namespace sluice {
namespace {

std::uint64_t capacity_of(const hwloc_obj& object) {
  if (object.type == HWLOC_OBJ_NUMANODE) return object.attr->numanode.local_memory;
  return hwloc_obj_type_is_cache(object.type) != 0 ? object.attr->cache.size : 0;
}

std::vector<int> allowed_cpus_in(hwloc_const_bitmap_t set) {
  std::vector<int> cpus;
  std::ranges::copy_if(allowed_cpus(), std::back_inserter(cpus),
                       [&](int cpu) { return hwloc_bitmap_isset(set, cpu) != 0; });
  return cpus;
}

// hwloc lists the most efficient kind first.
std::vector<std::vector<int>> read_core_kinds(hwloc_topology_t topology) {
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set(hwloc_bitmap_alloc(),
                                                                      hwloc_bitmap_free);
  std::vector<std::vector<int>> kinds;
  for (int kind = hwloc_cpukinds_get_nr(topology, 0); kind-- > 0;) {
    if (hwloc_cpukinds_get_info(topology, kind, set.get(), nullptr, nullptr, nullptr, 0) != 0) return {};
    if (kinds.emplace_back(allowed_cpus_in(set.get())).empty()) kinds.pop_back();
  }
  if (kinds.size() == 1) kinds.clear();
  return kinds;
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
    const auto quota = read_cgroup_limits().cpus;
    if (!quota || *quota >= static_cast<double>(allowed_cpus().size())) return allowed_cpus();
    return best_cpus(read_topology(), allowed_cpus(), static_cast<std::size_t>(std::ceil(*quota)));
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
      CpuGroup group{kind, allowed_cpus_in(object->cpuset), capacity_of(*object)};
      if (!group.cpus.empty()) topology.groups.push_back(std::move(group));
    }
  }
  topology.core_kinds = read_core_kinds(handle);
  return topology;
}

std::size_t Topology::group_of(int cpu, std::string_view kind) const {
  const auto holds = [&](const CpuGroup& group) {
    return group.kind == kind && std::ranges::binary_search(group.cpus, cpu);
  };
  return std::ranges::find_if(groups, holds) - groups.begin();
}

std::size_t Topology::kind_of(int cpu) const {
  const auto holds = [&](const std::vector<int>& cpus) { return std::ranges::binary_search(cpus, cpu); };
  return std::ranges::find_if(core_kinds, holds) - core_kinds.begin();
}

std::vector<int> best_cpus(const Topology& topology, std::vector<int> cpus, std::size_t count) {
  std::map<std::size_t, std::size_t> threads_of_core;
  std::map<int, std::array<std::size_t, 3>> rank;
  for (const int cpu : cpus) {
    const std::size_t core = topology.group_of(cpu, "core");
    rank[cpu] = {core < topology.groups.size() ? threads_of_core[core]++ : 0, topology.kind_of(cpu),
                 topology.group_of(cpu, "L3")};
  }
  std::ranges::stable_sort(cpus, {}, [&](int cpu) { return rank[cpu]; });
  cpus.resize(std::min(cpus.size(), count));
  std::ranges::sort(cpus);
  return cpus;
}

std::uint64_t usable_memory_bytes() {
  const auto physical = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  rlimit data{};
  getrlimit(RLIMIT_DATA, &data);
  return std::min(
      {physical, read_cgroup_limits().memory_bytes.value_or(physical), std::uint64_t{data.rlim_cur}});
}

std::uint64_t available_memory_bytes() {
  const std::uint64_t machine = read_statistic("/proc/meminfo", "MemAvailable:") * 1024;
  return std::min(machine > 0 ? machine : usable_memory_bytes(),
                  read_cgroup_limits().free_memory_bytes.value_or(UINT64_MAX));
}

std::uint64_t resident_memory_bytes(const std::string& pid) {
  const Descriptor file(open(("/proc/" + pid + "/statm").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};  // a worker asks a hundred times a second, so no stream is made
  if (read(file.get(), text.data(), text.size() - 1) <= 0) return 0;
  return parse_number<std::uint64_t>(split(text.data(), ' ').at(1)).value_or(0) * sysconf(_SC_PAGESIZE);
}

// getrusage would include the peak of the parent that forked us.
std::uint64_t peak_memory_bytes() {
  return read_statistic("/proc/self/status", "VmHWM:") * 1024;
}

std::string instruction_sets() {
  std::ifstream info("/proc/cpuinfo");
  std::string line;
  while (std::getline(info, line) && !line.starts_with("flags") && !line.starts_with("Features")) continue;
  return line;
}

void release_free_memory() {
  malloc_trim(0);
}

}  // namespace sluice
