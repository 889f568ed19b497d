#pragma once

#include <atomic>
#include <cstddef>

namespace sluice {

// Bounds the memory that requests and their replies hold, over all models. Thread-safe.
class ByteBudget {
 public:
  explicit ByteBudget(std::size_t limit) : limit_(limit) {}

  std::size_t used() const { return used_.load(std::memory_order_relaxed); }

  // One request's share. One thread at a time uses it.
  class Lease {
   public:
    explicit Lease(ByteBudget& budget) : budget_(budget) {}
    ~Lease() { force(0); }
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    // Throws kOverloaded if the budget lacks the room now, and kTooLarge if it always will.
    void resize(std::size_t bytes);

    // Resizes without a check, for memory that is held already. An overdrawn budget admits nothing.
    void force(std::size_t bytes);
    void add(std::size_t bytes) { force(bytes_ + bytes); }

   private:
    ByteBudget& budget_;
    std::size_t bytes_ = 0;
  };

 private:
  const std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
};

}  // namespace sluice
