#pragma once

#include <elf.h>

#include <cstddef>

// What differs between the processors that Sluice builds for.
namespace sluice {

#ifdef __x86_64__
inline constexpr int kElfMachine = EM_X86_64;
inline constexpr std::size_t kLargestPage = 4096;
#elif defined(__aarch64__)
inline constexpr int kElfMachine = EM_AARCH64;
inline constexpr std::size_t kLargestPage = 65536;
#else
#error "Sluice builds for x86-64 and AArch64"
#endif

}  // namespace sluice
