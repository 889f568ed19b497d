#include "devices/cuda/launch_gate.h"

namespace sluice::gpu::cuda {
namespace {

thread_local int own_passes = 0;

}  // namespace

LaunchGate& LaunchGate::get() {
  static auto* gate = new LaunchGate;  // never destroyed: tensors may outlive main
  return *gate;
}

LaunchGate::Pass::Pass(bool give_way) {
  if (own_passes++ > 0) return;
  LaunchGate& gate = get();
  std::unique_lock lock(gate.mutex_);
  gate.changed_.wait(lock, [&] { return !gate.launching_ && (!give_way || gate.waiting_launches_ == 0); });
  ++gate.passes_;
}

LaunchGate::Pass::~Pass() {
  if (--own_passes > 0) return;
  LaunchGate& gate = get();
  const std::scoped_lock lock(gate.mutex_);
  if (--gate.passes_ == 0) gate.changed_.notify_all();
}

void LaunchGate::lock() {
  std::unique_lock lock(mutex_);
  ++waiting_launches_;
  changed_.wait(lock, [&] { return !launching_ && passes_ == 0; });
  --waiting_launches_;
  launching_ = true;
}

void LaunchGate::unlock() {
  const std::scoped_lock lock(mutex_);
  launching_ = false;
  changed_.notify_all();
}

}  // namespace sluice::gpu::cuda
