#include "sites/worker/memory_limit.h"

#include <algorithm>

#include "base/text.h"
#include "platform/machine.h"
#include "platform/process.h"

namespace sluice::worker {
namespace {

constexpr std::uint64_t kMebibyte = std::uint64_t{1} << 20U;
constexpr std::uint64_t kGrowthWorthACheck = 8 * kMebibyte;

}  // namespace

MemoryLimit::MemoryLimit(std::optional<std::uint64_t> max_memory)
    : max_memory_(max_memory), reserve_(std::min(usable_memory_bytes() / 16, 1024 * kMebibyte)) {}

std::optional<std::string> MemoryLimit::passed_by(std::uint64_t more_bytes) const {
  if (max_memory_ && resident_bytes() + more_bytes > *max_memory_)
    return fmt::format("the model's `max_memory` of {}", format_bytes(*max_memory_));
  if (more_bytes + reserve_ > available_memory_bytes()) return "the memory that this machine has free";
  return std::nullopt;
}

void MemoryLimit::find_children() {
  children_ = has_children() ? descendants_of("self") : std::vector<std::string>();
  measure_children();
}

void MemoryLimit::measure_children() {
  std::uint64_t bytes = 0;
  for (const std::string& child : children_) bytes += resident_memory_bytes(child);
  bytes_of_children_.store(bytes);
}

std::uint64_t MemoryLimit::resident_bytes() const {
  return resident_memory_bytes() + bytes_of_children_.load();
}

// A worker that has not grown is not the one that fills the machine.
std::optional<std::string> MemoryLimit::passed() {
  measure_children();
  const std::uint64_t resident = resident_bytes();
  if (checked_ == 0 || resident < checked_) checked_ = resident;
  if (resident < checked_ + kGrowthWorthACheck && resident <= max_memory_.value_or(resident))
    return std::nullopt;
  std::optional<std::string> limit = passed_by(0);
  if (!limit) checked_ = resident;
  return limit;
}

}  // namespace sluice::worker
