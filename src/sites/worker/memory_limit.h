#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sluice::worker {

// How far this process and its children may grow together: to `max_memory`, and never into the last of what
// the machine or the cgroup has.
class MemoryLimit {
 public:
  explicit MemoryLimit(std::optional<std::uint64_t> max_memory);

  // Names the limit that so many more bytes would pass, if any. Any thread may ask.
  std::optional<std::string> passed_by(std::uint64_t more_bytes) const;

  // Names the limit that the process has passed, if any. It is cheap enough to ask often, from one thread.
  std::optional<std::string> passed();

  // Looks for processes that stages have started, which takes longer. Only that thread may call it.
  void find_children();

  // As of the last call of `passed` or `find_children`, for the children.
  std::uint64_t resident_bytes() const;

 private:
  void measure_children();

  std::vector<std::string> children_;
  std::atomic<std::uint64_t> bytes_of_children_ = 0;
  std::optional<std::uint64_t> max_memory_;
  std::uint64_t reserve_;      // for the daemon and the other workers
  std::uint64_t checked_ = 0;  // the resident bytes that were last found to fit
};

}  // namespace sluice::worker
