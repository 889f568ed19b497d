#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace sluice {

// The tightest limits of the process's control group and its ancestors. Absent means unlimited.
struct CgroupLimits {
  std::optional<double> cpus;
  std::optional<std::uint64_t> memory_bytes;
};

// Reads cgroup version 1 or 2. `root` holds the proc and sys trees.
CgroupLimits read_cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace sluice
