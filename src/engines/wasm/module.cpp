#include "engines/wasm/module.h"

#include <algorithm>

#include "base/text.h"
#include "engines/wasm/imports.h"
#include "formats/tvm/wasm_module.h"

namespace sluice::wasm {
namespace {

using tvm::WasmInterface;

void check_exports(const WasmInterface& names) {
  const auto exports = [&](std::string_view name, WasmInterface::Kind kind) {
    const auto index = index_of(names.exports, name);
    return index && names.exports[*index].kind == kind;
  };
  if (!exports(kMemoryExport, WasmInterface::Kind::kMemory))
    fail("it does not export its memory; link it without --import-memory");
  if (index_of(names.imports, "TVMBackendParallelLaunch") &&
      !exports(kTableExport, WasmInterface::Kind::kTable))
    fail("it has parallel loops, but does not export its table; link it with --export-table");
  if (exports("__TVMAPISetLastError", WasmInterface::Kind::kGlobal))
    fail("it cannot reach TVM's runtime; as {}", kNoSystemLibrary);
}

// A C library imports WASI to print or exit, which no kernel does. Those imports trap.
void define_imports(api::Linker* linker, const WasmInterface& names) {
  std::set<std::string_view> defined;
  for (const auto& [name, kind, module] : names.imports) {
    if (module.starts_with("wasi_")) continue;
    if (module != kImportModule || kind != WasmInterface::Kind::kFunction ||
        (defined.insert(name).second && !define_import(linker, name))) {
      fail("it imports {}, which Sluice does not supply; link that into it, or compile without it",
           quote(name));
    }
  }
}

}  // namespace

Module::Module(const tvm::LibraryFile& file) {
  const api::Functions& wasmtime = api::wasmtime();
  const WasmInterface names = tvm::read_wasm_interface(file.bytes());
  check_exports(names);
  const std::unique_ptr<api::Linker, void (*)(api::Linker*)> linker(wasmtime.new_linker(api::engine()),
                                                                    wasmtime.delete_linker);
  define_imports(linker.get(), names);
  with_context("wasmtime refuses it", [&] {
    api::Module* compiled = nullptr;
    api::check(wasmtime.new_module(api::engine(), file.bytes().data(), file.bytes().size(), &compiled));
    const std::shared_ptr<api::Module> owner(compiled, wasmtime.delete_module);
    api::check(wasmtime.define_rest_as_traps(linker.get(), compiled));
    api::LinkedModule* linked = nullptr;
    api::check(wasmtime.link(linker.get(), compiled, &linked));
    linked_ = {linked, wasmtime.delete_linked_module};
  });
}

}  // namespace sluice::wasm
