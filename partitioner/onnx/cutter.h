#pragma once

#include "partitioner/cutter.h"

namespace sluice {

// Null unless it is an ONNX model.
std::unique_ptr<Cutter> make_onnx_cutter(const StageModel& model, const std::vector<NamedTensor>& sample,
                                         bool for_gpus);

}  // namespace sluice
