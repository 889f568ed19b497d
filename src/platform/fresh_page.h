#pragma once

#include <alloca.h>

#include <cstdint>

namespace sluice {

// Calls `function` with the stack just below a page boundary. Kernels spill vectors to unaligned places in
// their frames, and a spill that straddles two pages can halve a kernel's speed. A thread's stack starts at
// the same place in every process, so a bad place would stay bad.
template <typename Function>
[[gnu::noinline]] int on_fresh_stack_page(const Function& function) {
  constexpr std::uintptr_t kPage = 4096;
  void* const gap = alloca((reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) % kPage) + 1);
  const int status = function();
  asm volatile("" : : "r"(gap));  // or the gap would be optimised away
  return status;
}

}  // namespace sluice
