#include "formats/tvm/wasm_module.h"
#include "tests/fuzz/fuzz.h"

// All that happens to a module's file before wasmtime gets it.
void sluice::fuzz::try_input(std::string_view bytes) {
  unless_refused(
      [&] { return tvm::is_wasm_archive(bytes) ? 0 : tvm::read_wasm_interface(bytes).exports.size(); });
}
