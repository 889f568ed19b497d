#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice {

inline constexpr int kMaxCpus = 8192;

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
};

Topology read_topology();

std::uint64_t resident_memory_bytes();

// The most memory that the process has had resident.
std::uint64_t peak_memory_bytes();

// Hands the allocator's free pages back to the system. Loading a model frees a great deal.
void release_free_memory();

}  // namespace sluice
