#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace sluice {

// Lets one thread wait for a condition: it spins briefly, then sleeps. Others make the condition true
// with a sequentially consistent store and then call wake, which costs a load unless the thread sleeps.
class Parker {
 public:
  // May return early. The spin is not timed by Clock, so that it ends even when a test has stopped that.
  template <typename Predicate>
  void wait_for(const Predicate& ready) {
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (std::chrono::steady_clock::now() < deadline) {
      if (ready()) return;
      std::this_thread::yield();  // the network threads share these cores
    }
    sleep_unless(ready);
  }

  // The same without the spin.
  template <typename Predicate>
  void sleep_unless(const Predicate& ready) {
    asleep_.store(1);
    if (ready()) {
      asleep_.store(0);
    } else {
      asleep_.wait(1);
    }
  }

  // Returns whether this call woke the thread.
  bool wake() {
    if (asleep_.load() == 0 || asleep_.exchange(0) == 0) return false;
    asleep_.notify_one();
    return true;
  }

 private:
  static constexpr std::chrono::microseconds kSpin{50};

  std::atomic<int> asleep_ = 0;  // an int is waited on with a futex of its own
};

}  // namespace sluice
