#pragma once

#include <deque>
#include <map>

#include "gpu/buffer.h"

namespace sluice::gpu {

// Recycles buffers by size class, since allocating is slow and freeing stalls the whole device. Thread-safe.
//
// Up to its limit it prefers a new buffer to one that is not yet consumed, so that runs do not wait for each
// other. At the limit it gives out such a buffer, or else frees its idle ones.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  Pool(std::shared_ptr<Context> context, Memory memory, std::uint64_t limit)
      : context_(std::move(context)), memory_(memory), limit_(limit) {}

  // The buffer returns to the pool with its last handle. Null if the driver has no room. Pinned memory is
  // also refused past the limit; device memory in use is bounded by the scheduler's credits.
  BufferPtr acquire(std::size_t bytes);

  void free_idle();

  std::uint64_t held_bytes() const;  // in use or idle

 private:
  using Owned = std::unique_ptr<Buffer>;

  Owned take_idle(std::size_t capacity, bool only_if_settled);
  Owned allocate(std::size_t capacity, bool past_limit);

  const std::shared_ptr<Context> context_;
  const Memory memory_;
  const std::uint64_t limit_;

  mutable Mutex mutex_;
  std::uint64_t held_bytes_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::map<std::size_t, std::deque<Owned>> idle_ SLUICE_GUARDED_BY(mutex_);  // by capacity, the oldest first
};

}  // namespace sluice::gpu
