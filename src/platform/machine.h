#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice {

// The CPUs in the process's affinity mask, ascending.
const std::vector<int>& allowed_cpus();

// As many of the allowed CPUs as the cgroup's quota can keep busy: what "cpu" means.
const std::vector<int>& usable_cpus();

// A core, cache or NUMA node, with the allowed CPUs that share it.
struct CpuGroup {
  std::string kind;  // "core", "L1d", "L2", "L3" or "numa"
  std::vector<int> cpus;
  std::uint64_t bytes = 0;
};

struct Topology {
  std::string cpu_model;
  std::vector<CpuGroup> groups;
  std::vector<std::vector<int>> core_kinds;  // the fastest first; empty if all cores are alike

  // The position of the CPU's group among all groups, or their number if it has none of this kind.
  std::size_t group_of(int cpu, std::string_view kind) const;
  std::size_t kind_of(int cpu) const;
};

// The best `count` of these CPUs, ascending: no SMT sibling before every core has a thread, and fast cores
// first.
std::vector<int> best_cpus(const Topology& topology, std::vector<int> cpus, std::size_t count);

// The machine's memory, or the limit of the cgroup or of `ulimit -d` if that is less.
std::uint64_t usable_memory_bytes();

// What the machine and the cgroup can still give without swapping or killing.
std::uint64_t available_memory_bytes();

Topology read_topology();

// A process's resident memory, or 0 if it has gone.
std::uint64_t resident_memory_bytes(const std::string& pid = "self");

// The most memory that the process has had resident.
std::uint64_t peak_memory_bytes();

// Hands the allocator's free pages back to the system. Loading a model frees a great deal.
void release_free_memory();

// The extensions of the instruction set. Virtual machines give unlike processors one name.
std::string instruction_sets();

}  // namespace sluice
