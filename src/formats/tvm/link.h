#pragma once

#include <filesystem>
#include <vector>

namespace sluice::tvm {

// Makes a shared library in `folder` from TVM's object files and C sources, and returns its path. It uses the
// compiler that $CXX or $CC names, or else the first that PATH has.
std::filesystem::path link_library(const std::vector<std::filesystem::path>& parts,
                                   const std::filesystem::path& folder);

}  // namespace sluice::tvm
