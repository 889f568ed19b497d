#pragma once

#include <atomic>

namespace sluice {

// On x86, an integer division by zero (or of the least integer by -1) ends the process, and engines' kernels
// do not all check for it. A worker just dies of that. The library and `sluice run` have no worker, so they
// call this, which installs a handler. Any SIGFPE that is not a guarded division goes to the previous
// handler.
void survive_division_faults();

// While one lives in a process that survives them, such a division on its thread gives zero and sets
// `trapped`. The caller then discards the run.
class DivisionGuard {
 public:
  explicit DivisionGuard(std::atomic<bool>& trapped);
  ~DivisionGuard();
  DivisionGuard(const DivisionGuard&) = delete;
  DivisionGuard& operator=(const DivisionGuard&) = delete;

 private:
  std::atomic<bool>* outer_;
};

}  // namespace sluice
