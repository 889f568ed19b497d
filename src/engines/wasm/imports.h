#pragma once

#include <string_view>

#include "engines/wasm/wasmtime.h"

namespace sluice::wasm {

inline constexpr std::string_view kImportModule = "env";  // where a linker puts what is undefined

// Supplies a function of TVM's runtime or the C library. False if Sluice has none of that name.
bool define_import(api::Linker* linker, std::string_view name);

}  // namespace sluice::wasm
