#pragma once

#include <cstdlib>
#include <optional>
#include <string_view>

#include "base/error.h"

namespace sluice::fuzz {

// Each fuzzer defines it. An exception that leaves it is a finding.
void try_input(std::string_view bytes);

// A reader may refuse its input with an Error, and in no other way.
template <typename Read>
auto unless_refused(const Read& read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
    return std::nullopt;
  }
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace sluice::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  sluice::fuzz::try_input({data, size});
  return 0;
}
