#include "tensor/magnitude.h"

#include <bit>
#include <cstdint>
#include <cstring>

namespace sluice {

// Without their signs, floats sort as their bits do, and NaNs come last. Blocks of one size let the compiler
// use vectors.
bool any_beyond(std::span<const std::byte> floats, float limit) {
  constexpr std::size_t kBlock = 64 * sizeof(float);
  constexpr std::int32_t kWithoutSign = 0x7fffffff;
  const auto most = std::bit_cast<std::int32_t>(limit);
  const auto count_beyond = [most](const auto& block) {
    int count = 0;
    for (std::size_t at = 0; at < block.size(); at += sizeof(float)) {
      std::int32_t bits = 0;
      std::memcpy(&bits, block.data() + at, sizeof bits);
      count += static_cast<int>((bits & kWithoutSign) > most);  // NOLINT(*-signed-bitwise): SSE2 compares so
    }
    return count;
  };
  for (; floats.size() >= kBlock; floats = floats.subspan(kBlock)) {
    if (count_beyond(floats.first<kBlock>()) > 0) return true;
  }
  return count_beyond(floats) > 0;
}

}  // namespace sluice
