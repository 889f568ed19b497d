#include "platform/division_guard.h"

#include <gtest/gtest.h>

#include <array>
#include <csignal>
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
  survive_division_faults();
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

void divide_by_zero() {
  asm volatile("xor %%ecx, %%ecx; divl %%ecx" ::: "rax", "rcx", "rdx", "cc");
}

// In a new process, where nothing has installed the guard's handler yet.
class DivisionGuardDeathTest : public testing::Test {
 public:
  DivisionGuardDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(DivisionGuardDeathTest, AFaultElsewhereStillEndsTheProcess) {
  EXPECT_DEATH((survive_division_faults(), divide_by_zero()), "");
}

TEST_F(DivisionGuardDeathTest, TheHostsHandlerGetsEachOfItsSignalsAndTheGuardStays) {
  const auto host = [] {
    static volatile std::sig_atomic_t heard = 0;
    std::signal(SIGFPE, [](int /*number*/) { heard = heard + 1; });
    survive_division_faults();
    std::raise(SIGFPE);
    std::raise(SIGFPE);
    std::atomic<bool> trapped = false;
    const DivisionGuard guard(trapped);
    divide_by_zero();
    std::_Exit(heard == 2 && trapped ? 0 : 1);
  };
  EXPECT_EXIT(host(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace sluice::test

#endif
