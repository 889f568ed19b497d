#include "formats/tvm/element_type.h"

#include <array>

#include "base/text.h"

namespace sluice::tvm {
namespace {

struct KnownType {
  std::string_view name;
  std::uint8_t code;
  std::uint8_t bits;
  std::optional<DataType> type;
};

constexpr std::array<KnownType, 19> kKnownTypes{{
    {"float32", kDLFloat, 32, DataType::kFloat32},
    {"float16", kDLFloat, 16, DataType::kFloat16},
    {"float64", kDLFloat, 64, DataType::kFloat64},
    {"bfloat16", kDLBfloat, 16, DataType::kBfloat16},
    {"int8", kDLInt, 8, DataType::kInt8},
    {"int16", kDLInt, 16, DataType::kInt16},
    {"int32", kDLInt, 32, DataType::kInt32},
    {"int64", kDLInt, 64, DataType::kInt64},
    {"uint8", kDLUInt, 8, DataType::kUint8},
    {"uint16", kDLUInt, 16, DataType::kUint16},
    {"uint32", kDLUInt, 32, DataType::kUint32},
    {"uint64", kDLUInt, 64, DataType::kUint64},
    {"uint1", kDLUInt, 1, DataType::kBool},
    {"bool", kDLUInt, 1, DataType::kBool},
    {"int1", kDLInt, 1, std::nullopt},
    {"int4", kDLInt, 4, std::nullopt},
    {"uint4", kDLUInt, 4, std::nullopt},
    {"e4m3_float8", 6, 8, std::nullopt},
    {"e5m2_float8", 7, 8, std::nullopt},
}};

const KnownType& look_up(DLDataType type) {
  for (const KnownType& known : kKnownTypes) {
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return known;
  }
  fail("its element type (code {}, {} bits, {} lanes) is not one that Sluice runs", type.code, type.bits,
       type.lanes);
}

}  // namespace

DLDataType parse_element_type(std::string_view name) {
  const auto index = index_of(kKnownTypes, name);
  if (!index) fail("{} is not an element type that Sluice runs", quote(name));
  return {kKnownTypes[*index].code, kKnownTypes[*index].bits, 1};
}

std::string_view name_of(DLDataType type) {
  return look_up(type).name;
}

std::optional<DataType> exact_data_type_of(DLDataType type) {
  return look_up(type).type;
}

DLDataType element_type_of(DataType type) {
  for (const KnownType& known : kKnownTypes) {
    if (known.type == type) return {known.code, known.bits, 1};
  }
  fail("TVM has no {} tensors", sluice::name_of(type));
}

}  // namespace sluice::tvm
