#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace sluice::tvm {

static_assert(std::endian::native == std::endian::little);

// Reads TVM's binary notation: unpadded numbers, and strings and lists that follow a 64-bit count. It throws
// rather than pass the end, and its views point into the bytes that it was given.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view bytes(std::uint64_t count) {
    if (count > rest_.size()) fail("it is truncated or damaged: {} bytes are missing", count - rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <typename Plain>
  Plain read() {
    Plain value{};
    bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  // Reads a count of items that take at least `least_bytes` each, so that a false one cannot exhaust memory.
  std::size_t count(std::size_t least_bytes) {
    const auto items = read<std::uint64_t>();
    if (items > rest_.size() / least_bytes)
      fail("it is truncated or damaged: a list of {} does not fit", items);
    return items;
  }

  std::string_view string() { return bytes(read<std::uint64_t>()); }

  std::vector<std::string_view> strings() {
    std::vector<std::string_view> all(count(sizeof(std::uint64_t)));
    for (std::string_view& one : all) one = string();
    return all;
  }

  template <typename Plain>
  void skip_list_of() {
    bytes(count(sizeof(Plain)) * sizeof(Plain));
  }

 private:
  std::string_view rest_;
};

template <typename Plain>
std::string_view bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace sluice::tvm
