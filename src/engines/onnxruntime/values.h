#pragma once

#include <onnx/onnx_pb.h>
#include <onnxruntime_cxx_api.h>

#include <span>

#include "tensor/tensor.h"

namespace sluice {

// An engine value over the tensor's own memory, which must outlive it. Only strings are copied.
// Not for opaque tensors.
Ort::Value borrow_as_value(const Tensor& tensor);

// The engine value inside an opaque tensor.
const OrtValue* value_inside(const Tensor& tensor);

// A tensor that owns `value`, the result of a run on `inputs`. It keeps alive any that it may point into.
// An optional that holds nothing becomes an absent tensor.
Tensor adopt_value(Ort::Value value, std::span<const Tensor> inputs);

// A small sequence or map of this type, filled with ones.
Tensor example_value(const onnx::TypeProto& type);

}  // namespace sluice
