#pragma once

#include "engines/wasm/wasmtime.h"
#include "formats/tvm/stage.h"

namespace sluice::wasm {

inline constexpr std::string_view kMemoryExport = "memory";
inline constexpr std::string_view kTableExport = "__indirect_function_table";
inline constexpr std::string_view kNoSystemLibrary =
    R"(it is not a system library, build it with runtime=Runtime("cpp", {"system-lib": True}))";

// A TVM library for wasm32, compiled for this CPU and joined to its imports. Immutable.
class Module {
 public:
  static std::shared_ptr<const Module> of(const tvm::TvmStage& stage) {
    return stage.library()->loaded<Module>();
  }

  // Runs none of its code. Throws, saying how to build or link it, if Sluice cannot be its host.
  explicit Module(const tvm::LibraryFile& file);

  const api::LinkedModule* linked() const { return linked_.get(); }

 private:
  std::shared_ptr<api::LinkedModule> linked_;
};

}  // namespace sluice::wasm
