#pragma once

#include <onnxruntime_cxx_api.h>

#include "engines/onnxruntime/errors.h"
#include "formats/onnx/model.h"

namespace sluice {

// Options with one thread, and ONNX Runtime's defaults otherwise.
Ort::SessionOptions session_options(GraphOptimizationLevel level);

// Options for a session that is run once at most, which then loads faster and keeps less memory.
Ort::SessionOptions analysis_options(GraphOptimizationLevel level);

Ort::Session open_session(const OnnxModel& model, const Ort::SessionOptions& options,
                          OrtPrepackedWeightsContainer* packed_weights = nullptr);

// A byte count, such as "InUse" or "MaxInUse", of the session's arena for that kind of memory.
std::uint64_t arena_statistic(const Ort::Session& session, const Ort::MemoryInfo& memory, const char* key);

// The model as a session with these options would run it.
OnnxModel optimize(const OnnxModel& model, Ort::SessionOptions options);

// Turns the contents of a .ort file back into ONNX.
OnnxModel convert_ort_format(std::string_view bytes, const OperatorLibraries& operators);

// The model after ONNX Runtime's constant folding and fusions, valid on any CPU.
OnnxModel optimize_portably(const OnnxModel& model);

// The model as ONNX Runtime would run it here, blocked layouts included. Valid on this CPU only.
OnnxModel optimize_for_this_cpu(const OnnxModel& model);

}  // namespace sluice
