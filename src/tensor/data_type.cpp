#include "tensor/data_type.h"

#include <array>
#include <cmath>

namespace sluice {
namespace {

constexpr std::array<std::string_view, 15> kNames{"BOOL", "UINT8", "UINT16", "UINT32", "UINT64",
                                                  "INT8", "INT16", "INT32",  "INT64",  "FP16",
                                                  "BF16", "FP32",  "FP64",   "BYTES",  "OPAQUE"};

}  // namespace

std::string_view name_of(DataType type) {
  return kNames.at(static_cast<std::size_t>(type));
}

std::optional<DataType> parse_data_type(std::string_view name) {
  for (std::size_t i = 0; i < static_cast<std::size_t>(DataType::kOpaque); ++i) {
    if (kNames[i] == name) return static_cast<DataType>(i);
  }
  return std::nullopt;
}

Bfloat16::Bfloat16(float value) {
  const auto word = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t rounded = std::isnan(value) ? word | 0x400000U : word + 0x7fffU + ((word >> 16U) & 1U);
  bits = static_cast<std::uint16_t>(rounded >> 16U);
}

}  // namespace sluice
