#include "core/work_queue.h"

#include "core/thread.h"

namespace sluice {

WorkQueue::WorkQueue(const std::string& name, std::size_t threads) {
  while (threads_.size() < threads)
    name_thread(threads_.emplace_back([this] { work(); }).native_handle(), name);
}

WorkQueue::~WorkQueue() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void WorkQueue::post(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  jobs_.push_back(std::move(job));
  changed_.notify_one();
}

std::size_t WorkQueue::waiting() const {
  const std::scoped_lock lock(mutex_);
  return jobs_.size();
}

void WorkQueue::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
  }
}

}  // namespace sluice
