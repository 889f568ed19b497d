#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace sluice::tvm {

bool is_wasm(std::string_view bytes);          // a module or an object
bool is_wasm_archive(std::string_view bytes);  // a static library of such objects

// The names by which a WebAssembly file meets its host. They view the bytes that were read.
struct WasmInterface {
  enum class Kind : std::uint8_t { kFunction, kTable, kMemory, kGlobal, kTag };

  struct Name {
    std::string_view name;
    Kind kind = Kind::kFunction;
    std::string_view module;  // of an import
  };

  std::vector<Name> imports;
  std::vector<Name> exports;
  bool is_object = false;  // it is not linked yet
};

// Reads no code: wasmtime validates that.
WasmInterface read_wasm_interface(std::string_view bytes);

}  // namespace sluice::tvm
