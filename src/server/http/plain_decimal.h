#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace sluice {

inline constexpr std::size_t kPlainDecimalPadding = 24;

// Clients print a float32 with a double's 17 digits, and reading those exactly takes most of a JSON request's
// time. This reads such text as -12.345 with no branch on its length, to a close estimate. It gives a value
// only if all that the estimate could stand for rounds to that one float, which is then what from_chars
// gives.
//
// It may read kPlainDecimalPadding bytes past the token, and ignores them.
inline bool read_plain_decimal(std::string_view token, float& value) {
  static_assert(std::endian::native == std::endian::little);
  constexpr std::uint64_t kEachByte = 0x0101010101010101U;
  constexpr std::ptrdiff_t kMostWholeDigits = 9;
  static constexpr auto kKeepThenDrop = [] {
    std::array<unsigned char, 2 * kPlainDecimalPadding> masks{};
    std::fill_n(masks.begin(), kPlainDecimalPadding, 0xff);
    return masks;
  }();

  const char* next = token.data();
  const char* const end = next + token.size();
  const std::uint32_t negative = next != end && *next == '-' ? 1 : 0;
  next += negative;
  const char* const first = next;
  std::uint32_t whole = 0;
  for (; next != end && *next >= '0' && *next <= '9'; ++next) whole = (10 * whole) + (*next - '0');
  if (next == first || next - first > kMostWholeDigits || (next != end && *next != '.')) return false;
  next += next != end ? 1 : 0;
  const auto length = static_cast<std::size_t>(end - next);
  if (length > kPlainDecimalPadding) return false;

  std::uint64_t strays = 0;
  const auto digits_at = [&](std::size_t offset) {  // one in each byte, and 0 past the end
    std::uint64_t text = 0;
    std::uint64_t mask = 0;
    std::memcpy(&text, next + offset, sizeof text);
    std::memcpy(&mask, &kKeepThenDrop[kPlainDecimalPadding - length + offset], sizeof mask);
    const std::uint64_t digits = (text ^ (kEachByte * '0')) & mask;
    strays |= digits | (digits + (kEachByte * 6));  // beyond 9, either has a bit in the high half
    return digits;
  };
  const auto joined = [](std::uint64_t digits) {  // into pairs, fours, then all eight
    digits = ((digits * 10) + (digits >> 8U)) & 0x00ff00ff00ff00ffU;
    digits = ((digits * 100) + (digits >> 16U)) & 0x0000ffff0000ffffU;
    return static_cast<std::int64_t>(((digits * 10'000) + (digits >> 32U)) & 0xffffffffU);
  };
  const std::int64_t fraction = (joined(digits_at(0)) * 100'000'000) + joined(digits_at(8));
  digits_at(16);  // checked, but too small to count
  if ((strays & (kEachByte * 0xf0)) != 0) return false;

  // Four roundings are off by under 1e-15 of it, and the digits that were left out by under 1e-16.
  const double estimate = whole + (static_cast<double>(fraction) * 1e-16);
  const auto low = std::bit_cast<std::uint32_t>(static_cast<float>(estimate * (1 - 1e-15)));
  const auto high = std::bit_cast<std::uint32_t>(static_cast<float>((estimate * (1 + 1e-15)) + 2e-16));
  value = std::bit_cast<float>(low | (negative << 31U));
  return low == high;
}

}  // namespace sluice
