#pragma once

#include <array>
#include <memory>
#include <memory_resource>
#include <vector>

#include "base/spin_lock.h"

namespace sluice {

// Recycles aligned buffers by size class, so that steady traffic neither calls the allocator for tensor
// memory nor faults in new pages. Thread-safe. A shared_ptr must own it, and its buffers keep it alive.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  static constexpr std::size_t kAlignment = 128;  // the most that any engine asks for
  static constexpr std::chrono::seconds kKeptFor{2};

  using Upstream = std::shared_ptr<std::pmr::memory_resource>;

  explicit BufferPool(Upstream upstream = {Upstream(), std::pmr::new_delete_resource()})
      : upstream_(std::move(upstream)) {}
  ~BufferPool() { trim({}); }
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  // The pool of Tensor::allocate and the engines. Each thread keeps a few of its small buffers at hand.
  static BufferPool& global();

  // Only before the pool's first buffer.
  void set_upstream(Upstream upstream) { upstream_ = std::move(upstream); }

  // Uninitialised memory, never null, that returns to the pool with its last reference.
  std::shared_ptr<void> acquire(std::size_t bytes);

  // What typical requests need, so that they fault in no pages however seldom they come.
  void keep_at_least(std::size_t bytes);

  // Frees the buffers that have lain idle for this long, down to what it keeps; with no time, frees every
  // idle one. A pool that has to grow does so by itself.
  void trim(Clock::duration idle_for = kKeptFor);

 private:
  static constexpr std::size_t kClassesPerOctave = 4;

  struct Block {
    std::byte* start = nullptr;
    std::size_t capacity = 0;
  };

  struct Idle {
    Block block;
    Clock::time_point since;
  };

  template <typename Counts>
  class InFront;
  class ThreadCache;

  Block take(std::size_t capacity);
  Block grow(std::size_t capacity);
  std::vector<Idle> take_stalest(Clock::duration idle_for);
  void release(Block block);
  void release_to_all(Block block);
  static std::size_t class_of(std::size_t capacity);

  Upstream upstream_;
  SpinLock mutex_;
  std::size_t total_bytes_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::size_t kept_bytes_ SLUICE_GUARDED_BY(mutex_) = std::size_t{8} << 20U;
  std::array<std::vector<Idle>, 65 * kClassesPerOctave> idle_ SLUICE_GUARDED_BY(mutex_);  // the oldest first
};

}  // namespace sluice
