#pragma once

#include "base/clock.h"
#include "formats/onnx/model.h"

namespace sluice {

// Implements Engine::worst_case_time. If there is a time, every tensor of the model also has one shape in all
// runs, and nodes compute all of its outputs.
std::optional<Clock::duration> worst_case_time_of(const OnnxModel& model);

}  // namespace sluice
