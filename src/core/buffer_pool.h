#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "core/spin_lock.h"

namespace sluice {

// Recycles aligned buffers by size class, so that steady traffic neither calls the allocator
// for tensor memory nor faults in new pages. Thread-safe. It must outlive its buffers.
class BufferPool {
 public:
  static constexpr std::size_t kAlignment = 128;  // the most that any engine asks for

  // Buffers that come back while `max_idle_bytes` already lie idle are freed.
  explicit BufferPool(std::size_t max_idle_bytes) : max_idle_bytes_(max_idle_bytes) {}
  ~BufferPool();
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  // In front of this one, each thread keeps a few small buffers of its own.
  static BufferPool& global();

  // Uninitialised memory, never null, that returns to the pool with its last reference.
  std::shared_ptr<void> acquire(std::size_t bytes);

 private:
  static constexpr std::size_t kClassesPerOctave = 4;

  template <typename Counts>
  class InFront;
  class ThreadCache;

  std::byte* take(std::size_t capacity);
  void release(std::byte* block, std::size_t capacity);
  void release_to_all(std::byte* block, std::size_t capacity);
  static std::size_t class_of(std::size_t capacity);

  const std::size_t max_idle_bytes_;
  SpinLock mutex_;
  std::size_t idle_bytes_ = 0;
  std::array<std::vector<std::byte*>, 64 * kClassesPerOctave> idle_;
};

}  // namespace sluice
