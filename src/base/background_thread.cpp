#include "base/background_thread.h"

#include "base/thread.h"

namespace sluice {

void BackgroundThread::start(const std::string& name, std::function<void()> work) {
  thread_ = std::thread(std::move(work));
  name_thread(thread_.native_handle(), name);
}

void BackgroundThread::stop() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(mutex_);
    is_stopping_.store(true);
    condition_.notify_all();
  }
  thread_.join();
}

}  // namespace sluice
