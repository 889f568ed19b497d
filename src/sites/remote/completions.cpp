#include "sites/remote/completions.h"

#include <grpcpp/alarm.h>

#include "base/thread.h"
#include "protocol/grpc_support.h"

namespace sluice::remote {

Completions::Completions() : thread_([this] { work(); }) {
  name_thread(thread_.native_handle(), "remote-reply");
}

Completions::~Completions() {
  {
    const Lock lock(mutex_);
    while (pending_ > 0) idle_.wait(mutex_);
  }
  queue_.Shutdown();
  thread_.join();
}

void* Completions::tag(std::function<void(bool)> done) {
  void* const made = new std::function<void(bool)>(std::move(done));
  hand_to_grpc(made);
  const Lock lock(mutex_);
  ++pending_;
  return made;
}

void Completions::post(std::function<void()> job) {
  const auto alarm = std::make_shared<grpc::Alarm>();
  alarm->Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), tag([alarm, job = std::move(job)](bool) { job(); }));
}

void Completions::work() {
  bool ok = false;
  for (void* tag = nullptr; queue_.Next(&tag, &ok);) {
    take_from_grpc(tag);
    (*std::unique_ptr<std::function<void(bool)>>(static_cast<std::function<void(bool)>*>(tag)))(ok);
    const Lock lock(mutex_);
    if (--pending_ == 0) idle_.notify_all();
  }
}

}  // namespace sluice::remote
