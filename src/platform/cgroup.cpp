#include "platform/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "base/text.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// Zero if the file is missing or says "max" or -1.
std::uint64_t read_field(const fs::path& file, int field = 0) {
  std::ifstream stream(file);
  std::string word;
  for (int i = 0; i <= field; ++i) stream >> word;
  return parse_number<std::uint64_t>(word).value_or(0);
}

// The memory that the kernel cannot take back from the group.
std::uint64_t held_bytes(const fs::path& group) {
  const std::uint64_t version_2 = read_field(group / "memory.current");
  const std::uint64_t used = version_2 > 0 ? version_2 : read_field(group / "memory.usage_in_bytes");
  const std::string prefix = version_2 > 0 ? "" : "total_";
  return used - std::min(used, read_statistic(group / "memory.stat", prefix + "active_file") +
                                   read_statistic(group / "memory.stat", prefix + "inactive_file"));
}

void tighten(CgroupLimits& limits, const fs::path& group) {
  const auto limit_cpus = [&](std::uint64_t quota, std::uint64_t period) {
    if (quota == 0 || period == 0) return;
    const double cpus = static_cast<double>(quota) / static_cast<double>(period);
    limits.cpus = std::min(limits.cpus.value_or(cpus), cpus);
  };
  limit_cpus(read_field(group / "cpu.max"), read_field(group / "cpu.max", 1));
  limit_cpus(read_field(group / "cpu.cfs_quota_us"), read_field(group / "cpu.cfs_period_us"));

  constexpr std::uint64_t kVersion1Unlimited = std::uint64_t{1} << 62U;
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    const std::uint64_t bytes = read_field(group / file);
    if (bytes > 0 && bytes < kVersion1Unlimited) {
      limits.memory_bytes = std::min(limits.memory_bytes.value_or(bytes), bytes);
      const std::uint64_t free = bytes - std::min(bytes, held_bytes(group));
      limits.free_memory_bytes = std::min(limits.free_memory_bytes.value_or(free), free);
    }
  }
}

}  // namespace

std::uint64_t read_statistic(const fs::path& file, std::string_view key) {
  std::ifstream words(file);
  std::uint64_t number = 0;
  for (std::string word; number == 0 && words >> word;) {
    if (word == key) words >> number;
  }
  return number;
}

CgroupLimits read_cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const auto fields = split(line, ':');  // id, controllers (none in version 2), path
    if (fields.size() < 3) continue;
    fs::path group = root / "sys/fs/cgroup" / fields[1];
    tighten(limits, group);
    for (const fs::path& child :
         fs::path(line.substr(fields[0].size() + fields[1].size() + 2)).relative_path()) {
      tighten(limits, group /= child);
    }
  }
  return limits;
}

}  // namespace sluice
