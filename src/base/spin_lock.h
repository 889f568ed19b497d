#pragma once

#include <atomic>
#include <thread>

#include "base/mutex.h"

namespace sluice {

// An unfair lock for a few instructions on a request's path, where a mutex would cost more than they do.
class SLUICE_ANNOTATE(capability("mutex")) SpinLock {
 public:
  void lock() SLUICE_ACQUIRE() {
    while (held_.exchange(true, std::memory_order_acquire)) {
      for (int looks = 0; held_.load(std::memory_order_relaxed); ++looks) {
        if (looks < kLooksBeforeSleeping) continue;
        std::this_thread::sleep_for(std::chrono::microseconds(1));  // the holder has lost its core
        looks = 0;
      }
    }
  }

  void unlock() SLUICE_RELEASE() { held_.store(false, std::memory_order_release); }

 private:
  static constexpr int kLooksBeforeSleeping = 4096;

  std::atomic<bool> held_ = false;
};

}  // namespace sluice
