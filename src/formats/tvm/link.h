#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace sluice::tvm {

// `export_library` compiles .c files as C++, and a microcontroller's project compiles them as C.
enum class CFiles : std::uint8_t { kAsTheCompilerLikes, kAsC };

// Makes a shared library in `folder` from TVM's object files and C sources, and returns its path. It uses the
// compiler that $CXX or $CC names, or else the first that PATH has.
std::filesystem::path link_library(const std::vector<std::filesystem::path>& parts,
                                   const std::filesystem::path& folder, CFiles c_files);

// The same for WebAssembly objects and static libraries, with wasm-ld.
std::filesystem::path link_wasm(const std::vector<std::filesystem::path>& parts,
                                const std::filesystem::path& folder);

}  // namespace sluice::tvm
