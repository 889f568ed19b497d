#include "gpu/pool.h"

#include <algorithm>
#include <bit>

namespace sluice::gpu {
namespace {

// Four classes to an octave, so that at most a fifth is wasted.
std::size_t capacity_for(std::size_t bytes) {
  bytes = std::max<std::size_t>(bytes, 512);
  const std::size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) / step * step;
}

}  // namespace

BufferPtr Pool::acquire(std::size_t bytes) {
  const std::size_t capacity = capacity_for(bytes);
  Owned buffer = take_idle(capacity, true);
  if (!buffer) buffer = allocate(capacity, false);
  if (!buffer) buffer = take_idle(capacity, false);
  if (!buffer) {
    free_idle();
    buffer = allocate(capacity, memory_ == Memory::kDevice);
  }
  if (!buffer) return nullptr;
  return {buffer.release(), [pool = shared_from_this()](Buffer* used) {
            const Lock lock(pool->mutex_);
            pool->idle_[used->capacity()].emplace_back(used);
          }};
}

std::uint64_t Pool::held_bytes() const {
  const Lock lock(mutex_);
  return held_bytes_;
}

Pool::Owned Pool::take_idle(std::size_t capacity, bool only_if_settled) {
  const Lock lock(mutex_);
  std::deque<Owned>& idle = idle_[capacity];
  const auto found = only_if_settled ? std::ranges::find_if(idle, &Buffer::settled) : idle.begin();
  if (found == idle.end()) return nullptr;
  Owned buffer = std::move(*found);
  idle.erase(found);
  return buffer;
}

Pool::Owned Pool::allocate(std::size_t capacity, bool past_limit) {
  const Lock lock(mutex_);
  if (!past_limit && held_bytes_ + capacity > limit_) return nullptr;
  std::shared_ptr<void> memory = context_->allocate(memory_, capacity);
  if (!memory) return nullptr;
  held_bytes_ += capacity;
  return std::make_unique<Buffer>(*context_, std::move(memory), capacity);
}

void Pool::free_idle() {
  std::map<std::size_t, std::deque<Owned>> freed;  // destroyed after the unlock, since freeing may wait
  const Lock lock(mutex_);
  freed.swap(idle_);
  for (const auto& [capacity, buffers] : freed) held_bytes_ -= capacity * buffers.size();
}

}  // namespace sluice::gpu
