#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "base/mutex.h"

namespace sluice {

// A thread that sleeps on its owner's condition between chores, until it is stopped. Its work must ask
// `is_stopping` with the mutex held before each wait.
class BackgroundThread {
 public:
  BackgroundThread(Mutex& mutex, Condition& condition) : mutex_(mutex), condition_(condition) {}
  ~BackgroundThread() { stop(); }
  BackgroundThread(const BackgroundThread&) = delete;
  BackgroundThread& operator=(const BackgroundThread&) = delete;

  void start(const std::string& name, std::function<void()> work);

  // Wakes the thread and waits for its work to return. Only the owner calls it, without the mutex.
  void stop();
  bool is_stopping() const { return is_stopping_.load(); }

 private:
  Mutex& mutex_;
  Condition& condition_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace sluice
