#pragma once

#include "core/precision.h"
#include "engines/onnx/model.h"

namespace sluice {

// The CUDA provider has one switch, `use_tf32`, for two things: TF32 in FP32 products, and tensor cores in
// convolutions of any type. So it is on for `tf32`, and for a model with FP16 convolutions that has no FP32
// product for it to round.
bool may_use_tensor_cores(const OnnxModel& model, Precision precision);

}  // namespace sluice
