#include "base/work_queue.h"

#include <utility>

#include "base/thread.h"

namespace sluice {

WorkQueue::WorkQueue(const std::string& name, std::size_t threads) {
  while (threads_.size() < threads)
    name_thread(threads_.emplace_back([this] { work(); }).native_handle(), name);
}

WorkQueue::~WorkQueue() {
  const Lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

void WorkQueue::post(std::function<void()> job) {
  const Lock lock(mutex_);
  jobs_.push_back(std::move(job));
  changed_.notify_one();
}

std::size_t WorkQueue::waiting() const {
  const Lock lock(mutex_);
  return jobs_.size();
}

void WorkQueue::work() {
  const Lock lock(mutex_);
  while (true) {
    while (!closed_ && jobs_.empty()) changed_.wait(mutex_);
    if (jobs_.empty()) return;
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    const Unlock unlocked(mutex_);
    std::exchange(job, nullptr)();  // the job's captures are destroyed outside the lock too
  }
}

}  // namespace sluice
