#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace sluice {

// Threads that take jobs in order, for work that the caller's thread must not do. Any thread may post.
class WorkQueue {
 public:
  explicit WorkQueue(const std::string& name, std::size_t threads = 1);
  ~WorkQueue();  // runs what was posted first
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;

  // The job must not throw.
  void post(std::function<void()> job);

  std::size_t waiting() const;

 private:
  void work();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  bool closed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace sluice
