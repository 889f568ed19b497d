#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <string_view>

#include "tensor/data_type.h"

// TVM's element types. Its codes are DLPack's, except that 6 and 7 are 8-bit floats.
namespace sluice::tvm {

// Both throw for a type that no tensor of a graph can have.
DLDataType parse_element_type(std::string_view name);
std::string_view name_of(DLDataType type);

// Nothing for the 1-, 4- and 8-bit kinds that Sluice has no name for.
std::optional<DataType> exact_data_type_of(DLDataType type);

// The kinds that Sluice has no name for travel as UINT8: they take a byte for each element.
inline DataType data_type_of(DLDataType type) {
  return exact_data_type_of(type).value_or(DataType::kUint8);
}

DLDataType element_type_of(DataType type);

}  // namespace sluice::tvm
