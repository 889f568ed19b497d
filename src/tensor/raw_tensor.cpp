#include "tensor/raw_tensor.h"

#include <algorithm>
#include <cstring>

namespace sluice {
namespace {

constexpr std::size_t kLengthPrefix = sizeof(std::uint32_t);  // of each BYTES element

Tensor split_strings(std::string_view bytes, const Shape& shape) {
  Tensor tensor = Tensor::allocate(DataType::kBytes, shape);
  for (std::string& text : tensor.elements<std::string>()) {
    std::uint32_t length = 0;
    if (bytes.size() >= kLengthPrefix) std::memcpy(&length, bytes.data(), kLengthPrefix);
    if (bytes.size() < kLengthPrefix + length) fail("its bytes end inside an element");
    text = bytes.substr(kLengthPrefix, length);
    bytes.remove_prefix(kLengthPrefix + length);
  }
  if (!bytes.empty()) fail("{} bytes follow its last element", bytes.size());
  return tensor;
}

}  // namespace

Tensor as_binary(const Tensor& tensor) {
  if (is_numeric(tensor.type())) return tensor;
  std::size_t size = 0;
  for (const std::string& text : tensor.elements<std::string>()) size += sizeof(std::uint32_t) + text.size();
  Tensor joined = Tensor::allocate(DataType::kUint8, {static_cast<std::int64_t>(size)});
  char* out = joined.elements<char>().data();
  for (const std::string& text : tensor.elements<std::string>()) {
    const auto length = static_cast<std::uint32_t>(text.size());
    std::memcpy(out, &length, sizeof length);
    out = std::ranges::copy(text, out + sizeof length).out;
  }
  return joined;
}

void require_binary_size(DataType type, const Shape& shape, std::size_t size, std::string_view parameter) {
  const bool numeric = is_numeric(type);
  const std::size_t needed = element_count(shape) * (numeric ? size_of(type) : kLengthPrefix);
  if (numeric ? size == needed : size >= needed) return;
  fail("its {} is {}, but {} {} takes {}{} bytes", parameter, size, name_of(type), format_shape(shape),
       numeric ? "" : "at least ", needed);
}

Tensor from_binary(DataType type, const Shape& shape, std::shared_ptr<void> buffer, std::size_t size) {
  const std::string_view bytes(static_cast<const char*>(buffer.get()), size);
  if (type == DataType::kBytes) return split_strings(bytes, shape);
  if (type == DataType::kBool && std::ranges::any_of(bytes, [](unsigned char byte) { return byte > 1; }))
    fail("each byte of a BOOL tensor must be 0 or 1");
  return {type, shape, std::move(buffer)};
}

}  // namespace sluice
