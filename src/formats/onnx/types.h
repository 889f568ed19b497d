#pragma once

#include <onnx/onnx_pb.h>

#include "tensor/signature.h"

namespace sluice {

// Element types that Sluice has no name for, such as 4-bit ones, are kOpaque.
DataType data_type_of(int onnx_element_type);
int onnx_element_type_of(DataType type);

// The size of a tensor's elements in their raw form. Zero for strings.
std::uint64_t raw_size_of(const onnx::TensorProto& tensor);

// An optional tensor is a tensor that may be absent. Sequences and maps are kOpaque.
TensorSpec spec_of(const onnx::ValueInfoProto& value);

// An initializer that is listed as an input is an optional input, if the IR version lets callers set it.
Signature signature_of(const onnx::ModelProto& model);

}  // namespace sluice
