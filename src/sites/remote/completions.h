#pragma once

#include <grpcpp/completion_queue.h>

#include <functional>
#include <thread>

#include "base/mutex.h"

namespace sluice::remote {

// A thread that calls back when gRPC's operations end. Thread-safe.
class Completions {
 public:
  Completions();
  ~Completions();  // waits for every operation, so cancel them first
  Completions(const Completions&) = delete;
  Completions& operator=(const Completions&) = delete;

  grpc::CompletionQueue& queue() { return queue_; }

  // The tag for one operation on that queue. `done` must not throw.
  void* tag(std::function<void(bool ok)> done);

  void post(std::function<void()> job);

 private:
  void work();

  grpc::CompletionQueue queue_;
  Mutex mutex_;
  Condition idle_;
  std::size_t pending_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::thread thread_;
};

}  // namespace sluice::remote
