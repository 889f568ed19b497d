#pragma once

#include <filesystem>
#include <string>

namespace sluice {

// The ONNX Runtime in this process: the one that $SLUICE_ONNXRUNTIME names, or else the one beside Sluice.
struct OnnxRuntime {
  std::string version;
  std::filesystem::path library;
  bool has_cuda_provider = false;
};

// Loads it on the first call, with its telemetry off, and for good. Nothing in namespace Ort works before
// that. Throws, saying what to do, if it cannot be loaded. Any thread may call this.
const OnnxRuntime& onnx_runtime();

}  // namespace sluice
