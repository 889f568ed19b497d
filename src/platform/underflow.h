#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace sluice {

// While it lives, this thread takes numbers below the normal range as zero. Many processors are far slower
// on those.
class FlushUnderflow {
 public:
  explicit FlushUnderflow(bool wanted) : wanted_(wanted), before_(wanted ? control() : 0) {
    if (wanted_) set_control(before_ | kFlushBits);
  }
  ~FlushUnderflow() {
    if (wanted_) set_control(before_);
  }
  FlushUnderflow(const FlushUnderflow&) = delete;
  FlushUnderflow& operator=(const FlushUnderflow&) = delete;

 private:
#ifdef __x86_64__
  static constexpr std::uint32_t kFlushBits = 0x8040;  // FTZ and DAZ
  static std::uint32_t control() { return _mm_getcsr(); }
  static void set_control(std::uint32_t bits) { _mm_setcsr(bits); }
#else
  static constexpr std::uint32_t kFlushBits = 1U << 24U;  // FZ
  static std::uint32_t control() { return __builtin_aarch64_get_fpcr(); }
  static void set_control(std::uint32_t bits) { __builtin_aarch64_set_fpcr(bits); }
#endif

  bool wanted_;
  std::uint32_t before_;
};

}  // namespace sluice
