#pragma once

#include "partitioner/cutter.h"

namespace sluice {

// Null unless it is a TVM model.
std::unique_ptr<Cutter> make_tvm_cutter(const StageModel& model, const std::vector<NamedTensor>& sample);

}  // namespace sluice
