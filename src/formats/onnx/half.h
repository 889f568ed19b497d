#pragma once

#include "formats/onnx/model.h"

namespace sluice {

// Has the main graph compute its FP32 matrix products in FP16, and the light nodes that read only their
// results. Inputs and outputs keep their types. Weights get a Cast, which an engine folds as it loads.
void convert_to_fp16(OnnxModel& model);

}  // namespace sluice
