#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace sluice {

// The tightest limits of the process's control group and its ancestors. Absent means unlimited.
struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint64_t> free_memory_bytes;  // below the limit, with the file cache counted as free
};

// Reads cgroup version 1 or 2. `root` holds the proc and sys trees.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

// The number after `key` in a file of the kernel's, such as /proc/meminfo. 0 if there is none.
std::uint64_t read_statistic(const std::filesystem::path& file, std::string_view key);

}  // namespace sluice
