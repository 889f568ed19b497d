#pragma once

#include <string>
#include <vector>

namespace sluice {

// Loads the libraries that ONNX Runtime's CUDA provider needs, and returns the names of those that it cannot.
// They come from $LD_LIBRARY_PATH, from NVIDIA's wheels beside ONNX Runtime's, or else from the system. Any
// thread may call this.
std::vector<std::string> load_cuda_libraries();

}  // namespace sluice
