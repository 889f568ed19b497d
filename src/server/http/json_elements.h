#pragma once

#include <simdjson.h>

#include <string>

#include "tensor/tensor.h"

// A tensor's elements as JSON. Every value is exact in both directions: nothing passes through a narrower
// type. NaN, Infinity and -Infinity are bare tokens, as Triton and its clients write them.
namespace sluice {

// Fills `tensor` from a flat or nested array, which must have exactly its number of elements.
// Returns whether it wrote a NaN as null.
bool read_json_elements(simdjson::ondemand::value data, const Tensor& tensor);

// Appends a flat array. Throws if a string is not UTF-8.
void write_json_elements(const Tensor& tensor, std::string& json, bool nan_is_null = false);

// Appends a string in quotes. Bytes above 127 pass as they are.
void write_json_string(std::string_view text, std::string& json);

}  // namespace sluice
