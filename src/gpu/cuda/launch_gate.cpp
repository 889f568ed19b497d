#include "gpu/cuda/launch_gate.h"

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
  const Lock lock(gate.mutex_);
  while (gate.launching_ || (give_way && gate.waiting_launches_ > 0)) gate.changed_.wait(gate.mutex_);
  ++gate.passes_;
}

LaunchGate::Pass::~Pass() {
  if (--own_passes > 0) return;
  LaunchGate& gate = get();
  const Lock lock(gate.mutex_);
  if (--gate.passes_ == 0) gate.changed_.notify_all();
}

LaunchGate::NcclLaunch::NcclLaunch() {
  LaunchGate& gate = get();
  const Lock lock(gate.mutex_);
  ++gate.waiting_launches_;
  while (gate.launching_ || gate.passes_ > 0) gate.changed_.wait(gate.mutex_);
  --gate.waiting_launches_;
  gate.launching_ = true;
}

LaunchGate::NcclLaunch::~NcclLaunch() {
  const Lock lock(get().mutex_);
  get().launching_ = false;
  get().changed_.notify_all();
}

}  // namespace sluice::gpu::cuda
