#pragma once

#include <deque>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"

namespace sluice {

// Threads that take jobs in order, for work that the caller's thread must not do. Any thread may post.
class WorkQueue {
 public:
  explicit WorkQueue(const std::string& name, std::size_t threads = 1);
  ~WorkQueue();  // returns once every posted job has run
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  // The job must not throw.
  void post(std::function<void()> job);

  std::size_t waiting() const;

 private:
  void work();

  mutable Mutex mutex_;
  Condition changed_;
  std::deque<std::function<void()>> jobs_ SLUICE_GUARDED_BY(mutex_);
  bool closed_ SLUICE_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace sluice
