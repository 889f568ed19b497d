#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace sluice {

enum class DataType : std::uint8_t {
  kBool,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kBytes,   // each element is a std::string
  kOpaque,  // a sequence, map or other value that only its engine can read
};

// Names are those of the Open Inference Protocol: "FP32", "BYTES".
std::string_view name_of(DataType type);
std::optional<DataType> parse_data_type(std::string_view name);

// Whether a tensor of this type is one flat run of bytes.
inline bool is_numeric(DataType type) {
  return type < DataType::kBytes;
}
inline bool is_integer(DataType type) {
  return type > DataType::kBool && type < DataType::kFloat16;
}
inline bool is_floating(DataType type) {
  return type >= DataType::kFloat16 && type <= DataType::kFloat64;
}

using Float16 = _Float16;

struct Bfloat16 {
  std::uint16_t bits = 0;

  Bfloat16() = default;
  explicit Bfloat16(float value);  // rounds to nearest even
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

template <typename Element>
double to_double(Element element) {
  if constexpr (std::is_same_v<Element, Bfloat16>) {
    return static_cast<float>(element);
  } else {
    return static_cast<double>(element);
  }
}

// The element must be able to hold the value.
template <typename Element>
Element from_double(double value) {
  if constexpr (std::is_same_v<Element, Bfloat16>) {
    return Bfloat16(static_cast<float>(value));
  } else {
    return static_cast<Element>(value);
  }
}

// Calls `function.template operator()<Element>()` with the C++ element of a numeric type.
template <typename Function>
decltype(auto) with_element_type(DataType type, const Function& function) {
  switch (type) {
    case DataType::kBool: return function.template operator()<bool>();
    case DataType::kUint8: return function.template operator()<std::uint8_t>();
    case DataType::kUint16: return function.template operator()<std::uint16_t>();
    case DataType::kUint32: return function.template operator()<std::uint32_t>();
    case DataType::kUint64: return function.template operator()<std::uint64_t>();
    case DataType::kInt8: return function.template operator()<std::int8_t>();
    case DataType::kInt16: return function.template operator()<std::int16_t>();
    case DataType::kInt32: return function.template operator()<std::int32_t>();
    case DataType::kInt64: return function.template operator()<std::int64_t>();
    case DataType::kFloat16: return function.template operator()<Float16>();
    case DataType::kBfloat16: return function.template operator()<Bfloat16>();
    case DataType::kFloat32: return function.template operator()<float>();
    case DataType::kFloat64: return function.template operator()<double>();
    default: fail("{} is not a numeric type", name_of(type));
  }
}

// Bytes per element of a numeric type.
inline std::size_t size_of(DataType type) {
  return with_element_type(type, []<typename Element>() { return sizeof(Element); });
}

}  // namespace sluice
