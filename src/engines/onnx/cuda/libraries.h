#pragma once

#include <string>
#include <vector>

namespace sluice {

// Loads the libraries that ONNX Runtime's CUDA provider needs, and returns the names of those that it cannot.
// They come from the system's search path, or else from NVIDIA's wheels if those are installed beside ONNX
// Runtime's. Any thread may call this.
std::vector<std::string> load_cuda_libraries();

}  // namespace sluice
