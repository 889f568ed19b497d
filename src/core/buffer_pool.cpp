#include "core/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <new>

namespace sluice {
namespace {

constexpr std::align_val_t kBoundary{BufferPool::kAlignment};
constexpr std::size_t kSmallest = 64;
constexpr std::size_t kGlobalIdleBytes = std::size_t{256} << 20U;

}  // namespace

BufferPool::~BufferPool() {
  for (const auto& buffers : idle_) {
    for (void* buffer : buffers) ::operator delete(buffer, kBoundary);
  }
}

BufferPool& BufferPool::global() {
  static auto* pool = new BufferPool(kGlobalIdleBytes);  // never destroyed: tensors may outlive main
  return *pool;
}

std::size_t BufferPool::class_of(std::size_t capacity) {
  const std::size_t octave = std::bit_floor(capacity);
  const std::size_t step = (capacity - octave) / (octave / kClassesPerOctave);
  return (std::countr_zero(octave) * kClassesPerOctave) + step;
}

std::shared_ptr<void> BufferPool::acquire(std::size_t bytes) {
  bytes = std::max(bytes, kSmallest);
  const std::size_t step = std::bit_floor(bytes) / kClassesPerOctave;
  const std::size_t capacity = (bytes + step - 1) / step * step;
  void* buffer = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    if (auto& idle = idle_[class_of(capacity)]; !idle.empty()) {
      buffer = idle.back();
      idle.pop_back();
      idle_bytes_ -= capacity;
    }
  }
  if (buffer == nullptr) buffer = ::operator new(capacity, kBoundary);
  return {buffer, [this, capacity](void* used) { release(used, capacity); }};
}

void BufferPool::release(void* buffer, std::size_t capacity) {
  {
    const std::scoped_lock lock(mutex_);
    if (idle_bytes_ + capacity <= max_idle_bytes_) {
      idle_[class_of(capacity)].push_back(buffer);
      idle_bytes_ += capacity;
      return;
    }
  }
  ::operator delete(buffer, kBoundary);
}

}  // namespace sluice
