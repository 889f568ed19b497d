#pragma once

#include <atomic>
#include <boost/circular_buffer.hpp>
#include <exception>
#include <mutex>
#include <optional>

#include "base/spin_lock.h"

namespace sluice {

// A fixed ring for many producers and consumers. It never blocks or grows: producers hold a credit for
// each item, so a full queue is a bug.
template <typename Item>
class BoundedQueue {
 public:
  explicit BoundedQueue(std::size_t capacity) : ring_(capacity) {}

  void push(Item item) {
    const std::scoped_lock lock(mutex_);
    if (ring_.full()) std::terminate();
    ring_.push_back(std::move(item));
    size_.store(ring_.size());
  }

  std::optional<Item> try_pop() {
    if (empty()) return std::nullopt;
    const std::scoped_lock lock(mutex_);
    if (ring_.empty()) return std::nullopt;
    Item item = std::move(ring_.front());
    ring_.pop_front();
    size_.store(ring_.size(), std::memory_order_relaxed);
    return item;
  }

  std::size_t size() const { return size_.load(std::memory_order_relaxed); }

  // Takes no lock, so idle consumers may poll it. Sequentially consistent with push, as Parker needs.
  bool empty() const { return size_.load() == 0; }

 private:
  SpinLock mutex_;
  boost::circular_buffer<Item> ring_;
  std::atomic<std::size_t> size_ = 0;
};

}  // namespace sluice
