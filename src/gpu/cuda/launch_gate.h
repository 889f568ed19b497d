#pragma once

#include "base/mutex.h"

namespace sluice::gpu::cuda {

// Allocating, freeing and loading a kernel can wait for the device while they hold up the driver. Between the
// launches of NCCL's send and its receive that wait would never end. So any number of such calls may be under
// way, or one NCCL launch, but never both. Thread-safe.
class LaunchGate {
 public:
  // Held around calls that may wait for the device. A thread may hold several.
  class Pass {
   public:
    // With `give_way`, launches that are waiting go first, so that busy stages cannot starve a link. The
    // caller must then hold no lock that the holder of another pass may want.
    explicit Pass(bool give_way = false);
    ~Pass();
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
  };

  // Held around an NCCL launch. The thread must hold no Pass.
  class NcclLaunch {
   public:
    NcclLaunch();
    ~NcclLaunch();
    NcclLaunch(const NcclLaunch&) = delete;
    NcclLaunch& operator=(const NcclLaunch&) = delete;
  };

 private:
  static LaunchGate& get();

  Mutex mutex_;
  Condition changed_;
  int passes_ SLUICE_GUARDED_BY(mutex_) = 0;
  int waiting_launches_ SLUICE_GUARDED_BY(mutex_) = 0;
  bool launching_ SLUICE_GUARDED_BY(mutex_) = false;
};

}  // namespace sluice::gpu::cuda
