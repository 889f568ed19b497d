#pragma once

#include <atomic>
#include <chrono>

namespace sluice {

// The steady clock that times all of Sluice. A test can stop it and move it by hand.
class Clock {
 public:
  using duration = std::chrono::steady_clock::duration;      // NOLINT(readability-identifier-naming)
  using time_point = std::chrono::steady_clock::time_point;  // NOLINT(readability-identifier-naming)

  static time_point now() {
    const time_point manual = manual_time().load(std::memory_order_relaxed);
    return manual == time_point::max() ? std::chrono::steady_clock::now() : manual;
  }

  static bool is_manual() { return manual_time().load(std::memory_order_relaxed) != time_point::max(); }

 private:
  friend class ManualClock;

  static std::atomic<time_point>& manual_time() {
    static constinit std::atomic<time_point> time = time_point::max();
    return time;
  }
};

inline constexpr Clock::time_point kNever = Clock::time_point::max();

inline Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

inline double seconds_of(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace sluice
