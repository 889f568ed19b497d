#include "tensor/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <boost/container/static_vector.hpp>

#include "base/error.h"

namespace sluice {
namespace {

constexpr std::size_t kSmallest = 64;
constexpr std::size_t kSmallestLarge = std::size_t{1} << 20U;

thread_local bool thread_cache_is_gone = false;  // other destructors may still release tensors

}  // namespace

// A block is the counts of its shared_ptr, then the buffer. So acquiring one allocates nothing at all.
template <typename Counts>
class BufferPool::InFront {
 public:
  using value_type = Counts;  // NOLINT(readability-identifier-naming)

  InFront(std::shared_ptr<BufferPool> pool, Block block) : pool_(std::move(pool)), block_(block) {}
  template <typename Other>
  explicit InFront(const InFront<Other>& other) : InFront(other.pool_, other.block_) {}

  Counts* allocate(std::size_t /*one*/) {
    static_assert(sizeof(Counts) <= kAlignment);
    return reinterpret_cast<Counts*>(block_.start);
  }
  void deallocate(Counts* /*counts*/, std::size_t /*one*/) { pool_->release(block_); }
  bool operator==(const InFront& other) const { return block_.start == other.block_.start; }

 private:
  template <typename Other>
  friend class InFront;

  std::shared_ptr<BufferPool> pool_;
  Block block_;
};

// Passing the pool's lock between cores would cost a tiny stage a tenth of its time.
class BufferPool::ThreadCache {
 public:
  using Blocks = boost::container::static_vector<Block, 8>;

  // Null for buffers that are not cached.
  static Blocks* blocks_for(const BufferPool& pool, std::size_t capacity) {
    if (capacity > kLargest || &pool != &global() || thread_cache_is_gone) return nullptr;
    thread_local ThreadCache cache;
    return &cache.blocks_[class_of(capacity) - class_of(kSmallest)];
  }

  ~ThreadCache() {
    thread_cache_is_gone = true;
    for (const Blocks& blocks : blocks_) {
      for (const Block block : blocks) global().release_to_all(block);
    }
  }

 private:
  static constexpr std::size_t kLargest = 1024;

  std::array<Blocks, (std::countr_zero(kLargest / kSmallest) * kClassesPerOctave) + 1> blocks_;
};

BufferPool& BufferPool::global() {
  static auto* pool = new BufferPool;  // never destroyed: tensors may outlive main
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
  const Block block = take(((bytes - 1) | (step - 1)) + 1);
  return {static_cast<void*>(block.start + kAlignment), [](void* /*InFront releases the block*/) {},
          InFront<std::byte>({weak_from_this().lock(), this}, block)};
}

// A large buffer may be up to twice the size, or requests of many lengths would each leave one behind.
BufferPool::Block BufferPool::take(std::size_t capacity) {
  if (auto* own = ThreadCache::blocks_for(*this, capacity); own != nullptr && !own->empty()) {
    const Block block = own->back();
    own->pop_back();
    return block;
  }
  {
    const std::size_t classes = capacity < kSmallestLarge ? 1 : kClassesPerOctave + 1;
    const Lock lock(mutex_);
    for (std::size_t i = class_of(capacity); i < class_of(capacity) + classes; ++i) {
      if (idle_[i].empty()) continue;
      const Block block = idle_[i].back().block;
      idle_[i].pop_back();
      return block;
    }
  }
  return grow(capacity);
}

BufferPool::Block BufferPool::grow(std::size_t capacity) {
  const auto allocate = [&] {
    const Block block{static_cast<std::byte*>(upstream_->allocate(kAlignment + capacity, kAlignment)),
                      capacity};
    const Lock lock(mutex_);
    total_bytes_ += kAlignment + capacity;
    return block;
  };
  if (capacity >= kSmallestLarge) trim();
  try {
    return allocate();
  } catch (const Error&) {  // a limit, which the idle buffers count against
    trim({});
    return allocate();
  }
}

void BufferPool::release(Block block) {
  if (auto* own = ThreadCache::blocks_for(*this, block.capacity);
      own != nullptr && own->size() < own->capacity()) {
    own->push_back(block);
  } else {
    release_to_all(block);
  }
}

void BufferPool::release_to_all(Block block) {
  const Lock lock(mutex_);
  idle_[class_of(block.capacity)].push_back({block, Clock::now()});
}

void BufferPool::keep_at_least(std::size_t bytes) {
  const Lock lock(mutex_);
  kept_bytes_ = std::max(kept_bytes_, bytes);
}

// Takes what may be freed of the class whose oldest buffer is the oldest of all.
std::vector<BufferPool::Idle> BufferPool::take_stalest(Clock::duration idle_for) {
  const Lock lock(mutex_);
  std::vector<Idle>& idle = *std::ranges::min_element(
      idle_, {}, [](const auto& each) { return each.empty() ? kNever : each.front().since; });
  const Clock::time_point latest = Clock::now() - idle_for;
  auto end = idle.begin();
  for (; end != idle.end(); ++end) {
    if (idle_for > Clock::duration() && (total_bytes_ <= kept_bytes_ || end->since > latest)) break;
    total_bytes_ -= kAlignment + end->block.capacity;
  }
  std::vector<Idle> stale(idle.begin(), end);
  idle.erase(idle.begin(), end);
  return stale;
}

void BufferPool::trim(Clock::duration idle_for) {
  for (std::vector<Idle> stale; !(stale = take_stalest(idle_for)).empty();) {
    for (const Idle& each : stale)
      upstream_->deallocate(each.block.start, kAlignment + each.block.capacity, kAlignment);
  }
}

}  // namespace sluice
