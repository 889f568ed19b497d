#include "core/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <boost/container/static_vector.hpp>
#include <mutex>
#include <new>

namespace sluice {
namespace {

constexpr std::align_val_t kBoundary{BufferPool::kAlignment};
constexpr std::size_t kSmallest = 64;
constexpr std::size_t kGlobalIdleBytes = std::size_t{256} << 20U;

thread_local bool thread_cache_is_gone = false;  // other destructors may still release tensors

}  // namespace

// A block is the counts of its shared_ptr, then the buffer. So acquiring one allocates nothing at all.
template <typename Counts>
class BufferPool::InFront {
 public:
  using value_type = Counts;  // NOLINT(readability-identifier-naming)

  InFront(BufferPool& pool, std::byte* block, std::size_t capacity)
      : pool_(&pool), block_(block), capacity_(capacity) {}
  template <typename Other>
  explicit InFront(const InFront<Other>& other) : InFront(*other.pool_, other.block_, other.capacity_) {}

  Counts* allocate(std::size_t /*one*/) {
    static_assert(sizeof(Counts) <= kAlignment);
    return reinterpret_cast<Counts*>(block_);
  }
  void deallocate(Counts* /*counts*/, std::size_t /*one*/) { pool_->release(block_, capacity_); }
  bool operator==(const InFront&) const = default;

 private:
  template <typename Other>
  friend class InFront;

  BufferPool* pool_;
  std::byte* block_;
  std::size_t capacity_;
};

// Where a stage takes microseconds, passing the pool's lock between cores costs a tenth of them.
class BufferPool::ThreadCache {
 public:
  using Blocks = boost::container::static_vector<std::byte*, 8>;

  // Null for buffers that are not cached.
  static Blocks* blocks_for(const BufferPool& pool, std::size_t capacity) {
    if (capacity > kLargest || &pool != &global() || thread_cache_is_gone) return nullptr;
    thread_local ThreadCache cache;
    return &cache.blocks_[(capacity - kSmallest) / kStep];
  }

  ThreadCache() = default;
  ThreadCache(const ThreadCache&) = delete;
  ThreadCache& operator=(const ThreadCache&) = delete;

  ~ThreadCache() {
    thread_cache_is_gone = true;
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      for (std::byte* block : blocks_[i]) global().release_to_all(block, kSmallest + (i * kStep));
    }
  }

 private:
  static constexpr std::size_t kLargest = 1024;
  static constexpr std::size_t kStep = kSmallest / kClassesPerOctave;  // every capacity is a multiple of it

  std::array<Blocks, ((kLargest - kSmallest) / kStep) + 1> blocks_;
};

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
  const int octave = std::bit_width(capacity) - 1;
  const std::size_t steps = capacity >> (octave - std::countr_zero(kClassesPerOctave));
  return (octave * kClassesPerOctave) + (steps - kClassesPerOctave);
}

std::shared_ptr<void> BufferPool::acquire(std::size_t bytes) {
  bytes = std::max(bytes, kSmallest);
  const std::size_t step = std::bit_floor(bytes) / kClassesPerOctave;
  const std::size_t capacity = ((bytes - 1) | (step - 1)) + 1;
  std::byte* const block = take(capacity);
  return {static_cast<void*>(block + kAlignment), [](void* /*the counts go last, and release it*/) {},
          InFront<std::byte>(*this, block, capacity)};
}

std::byte* BufferPool::take(std::size_t capacity) {
  if (auto* own = ThreadCache::blocks_for(*this, capacity); own != nullptr && !own->empty()) {
    std::byte* const block = own->back();
    own->pop_back();
    return block;
  }
  {
    const std::scoped_lock lock(mutex_);
    if (auto& idle = idle_[class_of(capacity)]; !idle.empty()) {
      std::byte* const block = idle.back();
      idle.pop_back();
      idle_bytes_ -= capacity;
      return block;
    }
  }
  return static_cast<std::byte*>(::operator new(kAlignment + capacity, kBoundary));
}

void BufferPool::release(std::byte* block, std::size_t capacity) {
  if (auto* own = ThreadCache::blocks_for(*this, capacity); own != nullptr && own->size() < own->capacity()) {
    own->push_back(block);
  } else {
    release_to_all(block, capacity);
  }
}

void BufferPool::release_to_all(std::byte* block, std::size_t capacity) {
  {
    const std::scoped_lock lock(mutex_);
    if (idle_bytes_ + capacity <= max_idle_bytes_) {
      idle_[class_of(capacity)].push_back(block);
      idle_bytes_ += capacity;
      return;
    }
  }
  ::operator delete(block, kBoundary);
}

}  // namespace sluice
