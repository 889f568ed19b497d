#pragma once

#include "core/stage_model.h"

namespace sluice {

std::string onnx_engine_version();

// Those that its CUDA provider needs and this machine lacks.
std::vector<std::string> missing_gpu_libraries();

// Reads an ONNX stage. Its `json`, if any, only describes the model, and is not read.
std::shared_ptr<const StageModel> load_onnx_stage(const StageFiles& files);

}  // namespace sluice
