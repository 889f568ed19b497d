#pragma once

#include "engines/engine.h"
#include "engines/openvino/runtime.h"
#include "formats/onnx/model.h"

namespace sluice::openvino {

// One for each of the request's devices, which are cores or OpenVINO's own. The model has no refused node.
// A request that OpenVINO might answer differently goes to ONNX Runtime, which is loaded for the first such.
std::vector<std::unique_ptr<Executor>> make_executors(const Runtime& runtime, const OnnxModel& model,
                                                      const ExecutorRequest& request);

std::string device_name_of(const Device& device);  // "CPU" for cores

// False if it would compute in FP32 anyway.
bool has_precision(const Runtime& runtime, const Device& device, Precision precision);

}  // namespace sluice::openvino
