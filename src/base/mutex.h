#pragma once

#include <pthread.h>

#include <algorithm>
#include <mutex>

#include "base/clock.h"

// Locks that clang's thread-safety analysis can follow. The lint step runs it.
#ifdef __clang__
#define SLUICE_ANNOTATE(attribute) __attribute__((attribute))
#else
#define SLUICE_ANNOTATE(attribute)
#endif
#define SLUICE_GUARDED_BY(mutex) SLUICE_ANNOTATE(guarded_by(mutex))
#define SLUICE_REQUIRES(mutex) SLUICE_ANNOTATE(requires_capability(mutex))
#define SLUICE_ACQUIRE(...) SLUICE_ANNOTATE(acquire_capability(__VA_ARGS__))
#define SLUICE_RELEASE(...) SLUICE_ANNOTATE(release_capability(__VA_ARGS__))

namespace sluice {

class SLUICE_ANNOTATE(capability("mutex")) Mutex {
 public:
  void lock() SLUICE_ACQUIRE() { mutex_.lock(); }
  void unlock() SLUICE_RELEASE() { mutex_.unlock(); }

 private:
  friend class Condition;

  std::mutex mutex_;
};

// Holds a Mutex or a SpinLock for its scope.
template <typename Lockable>
class SLUICE_ANNOTATE(scoped_lockable) Lock {
 public:
  explicit Lock(Lockable& mutex) SLUICE_ACQUIRE(mutex) : mutex_(mutex) { mutex.lock(); }
  ~Lock() SLUICE_RELEASE() { mutex_.unlock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  Lockable& mutex_;
};

// Lets go of a held Mutex for its scope.
class SLUICE_ANNOTATE(scoped_lockable) Unlock {
 public:
  explicit Unlock(Mutex& mutex) SLUICE_RELEASE(mutex) : mutex_(mutex) { mutex.unlock(); }
  ~Unlock() SLUICE_RELEASE() { mutex_.lock(); }
  Unlock(const Unlock&) = delete;
  Unlock& operator=(const Unlock&) = delete;

 private:
  Mutex& mutex_;
};

// A condition variable that waits by Clock. Built against an older glibc, the standard one waits by the wall
// clock, and stalls when that is set back. A wait may end early, so callers loop.
class Condition {
 public:
  Condition() {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition_, &attributes);
    pthread_condattr_destroy(&attributes);
  }
  ~Condition() { pthread_cond_destroy(&condition_); }
  Condition(const Condition&) = delete;
  Condition& operator=(const Condition&) = delete;

  void notify_one() { pthread_cond_signal(&condition_); }
  void notify_all() { pthread_cond_broadcast(&condition_); }
  void wait(Mutex& mutex) SLUICE_REQUIRES(mutex) {
    pthread_cond_wait(&condition_, mutex.mutex_.native_handle());
  }

  // Returns false if the time had come already.
  bool wait_until(Mutex& mutex, Clock::time_point time) SLUICE_REQUIRES(mutex) {
    using namespace std::chrono_literals;
    const Clock::time_point now = Clock::now();
    if (now >= time) return false;
    const Clock::duration longest = Clock::is_manual() ? Clock::duration(1ms) : 1h;
    const auto end = std::chrono::steady_clock::now().time_since_epoch() + std::min(time - now, longest);
    const timespec limit{.tv_sec = end / 1s, .tv_nsec = (end % 1s) / 1ns};
    pthread_cond_timedwait(&condition_, mutex.mutex_.native_handle(), &limit);
    return true;
  }

 private:
  pthread_cond_t condition_{};
};

}  // namespace sluice
