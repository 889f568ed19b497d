#pragma once

#include <atomic>

namespace sluice {

// On x86, an integer division by zero (or of the least integer by -1) ends the process, and engines' kernels
// do not check for it. While one of these lives, such a division on its thread gives zero and sets `trapped`
// instead, so that the caller can discard the run and fail that request alone.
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
