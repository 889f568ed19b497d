#include "core/division_guard.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdint>

#ifdef __x86_64__

namespace sluice::test {
namespace {

// Divides by zero with `instruction`. A step of the wrong length would miss or garble the increment after it.
#define EXPECT_STEPPED_OVER(instruction)                                                     \
  do {                                                                                       \
    static const std::array<std::uint64_t, 64> zeros{};                                      \
    std::atomic<bool> trapped = false;                                                       \
    const DivisionGuard guard(trapped);                                                      \
    std::uint64_t counter = 0;                                                               \
    asm volatile("mov $7, %%eax; xor %%edx, %%edx; xor %%r9d, %%r9d;" instruction "; inc %0" \
                 : "+c"(counter)                                                             \
                 : "S"(zeros.data())                                                         \
                 : "rax", "rdx", "r9", "cc", "memory");                                      \
    EXPECT_EQ(counter, 1) << (instruction);                                                  \
    EXPECT_TRUE(trapped) << (instruction);                                                   \
  } while (false)

TEST(DivisionGuard, StepsOverEveryFormOfOperand) {
  EXPECT_STEPPED_OVER("idivq %%r9");
  EXPECT_STEPPED_OVER("divb %%r9b");
  EXPECT_STEPPED_OVER("idivw (%%rsi)");
  EXPECT_STEPPED_OVER("idivl 8(%%rsi)");
  EXPECT_STEPPED_OVER("divq 256(%%rsi)");
  EXPECT_STEPPED_OVER("idivq (%%rsi,%%r9,8)");
  EXPECT_STEPPED_OVER("idivl 8(%%rsi,%%r9,4)");
  EXPECT_STEPPED_OVER("divl 256(%%rsi,%%r9,4)");
  EXPECT_STEPPED_OVER("divq 0(,%%rsi,1)");
  EXPECT_STEPPED_OVER(".pushsection .rodata; 1: .quad 0; .popsection; divq 1b(%%rip)");
}

TEST(DivisionGuardDeathTest, AFaultElsewhereStillEndsTheProcess) {
  std::atomic<bool> trapped = false;
  {
    const DivisionGuard ended(trapped);
  }
  EXPECT_DEATH(asm volatile("xor %%ecx, %%ecx; divl %%ecx" :: : "rax", "rcx", "rdx", "cc"), "");
}

}  // namespace
}  // namespace sluice::test

#endif
