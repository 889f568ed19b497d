#include "formats/tvm/link.h"

#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "formats/tvm/elf_library.h"
#include "platform/installation.h"
#include "platform/process.h"

namespace sluice::tvm {
namespace {

namespace fs = std::filesystem;

// What TVM's C output uses of TVM's headers: host/abi.h and host/services.h, under TVM's names.
constexpr std::string_view kRuntimeHeader = R"(
#pragma once
#include <stddef.h>
#include <stdint.h>
#define TVM_DLL __attribute__((visibility("default")))
#ifdef __cplusplus
extern "C" {
#endif
typedef int32_t DLDeviceType;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
  void* data; DLDevice device; int32_t ndim; DLDataType dtype; int64_t *shape, *strides; uint64_t byte_offset;
} DLTensor;
typedef union { int64_t v_int64; double v_float64; void* v_handle; const char* v_str; } TVMValue;
void TVMAPISetLastError(const char*);
void* TVMBackendAllocWorkspace(int, int, uint64_t, int, int);
int TVMBackendFreeWorkspace(int, int, void*);
int TVMBackendGetFuncFromEnv(void*, const char*, void**);
int TVMFuncCall(void*, TVMValue*, int*, int, TVMValue*, int*);
int TVMBackendRegisterSystemLibSymbol(const char*, void*);
extern void* __tvm_module_ctx;
__attribute__((weak)) void* __tvm_module_ctx;
#ifdef __cplusplus
}
#endif
)";

// And of the C runtime's, whose registry of functions nothing reads here.
constexpr std::string_view kCrtHeader = R"(
#pragma once
#include "../c_runtime_api.h"
typedef int (*TVMBackendPackedCFunc)(TVMValue*, int*, int, TVMValue*, int*, void*);
typedef struct { const char* names; const TVMBackendPackedCFunc* funcs; } TVMFuncRegistry;
typedef struct { const TVMFuncRegistry* registry; } TVMModule;
)";

void require_success(const std::string& linker, const ProgramResult& result) {
  if (!result.succeeded)
    fail("{} cannot link it: {}", linker, fmt::join(split(trim(result.output), '\n'), " | "));
}

std::vector<std::string> compilers() {
  for (const char* variable : {"CXX", "CC"}) {
    if (const auto named = trim(environment_variable(variable)); !named.empty()) return {std::string(named)};
  }
  return {"c++", "g++", "clang++", "cc", "gcc", "clang"};
}

void write_headers(const fs::path& folder) {
  fs::create_directories(folder / "tvm/runtime/crt");
  write_file(folder / "tvm/runtime/crt/module.h", kCrtHeader);
  write_file(folder / "tvm/runtime/c_runtime_api.h", kRuntimeHeader);
  write_file(folder / "tvm/runtime/c_backend_api.h", "#include \"c_runtime_api.h\"\n");
}

}  // namespace

fs::path link_library(const std::vector<fs::path>& parts, const fs::path& folder, CFiles c_files) {
  fs::path library = folder / "lib.so";
  std::vector<std::string> arguments{"-shared",      "-fPIC", "-O2", "-fwrapv", "-fno-strict-aliasing",
                                     "-fpermissive", "-w",    "-I",  folder,    "-o",
                                     library};
  for (const fs::path& part : parts) {
    if (const std::string extension = extension_of(part);
        extension != ".c" && extension != ".cc" && extension != ".cpp") {
      with_context(printable(part.filename().string()), [&] { require_native_elf(MappedFile(part).text()); });
    }
    const bool is_c = c_files == CFiles::kAsC && extension_of(part) == ".c";
    arguments.insert(arguments.end(), {"-x", is_c ? "c" : "none", part});
  }
  arguments.insert(arguments.end(), {"-Wno-incompatible-pointer-types", "-lm"});
  write_headers(folder);

  for (const std::string& compiler : compilers()) {
    std::vector<std::string> command;
    for (const std::string_view word : split(compiler, ' ')) {
      if (!word.empty()) command.emplace_back(word);
    }
    command.insert(command.end(), arguments.begin(), arguments.end());
    if (const auto result = run_program(command)) {
      require_success(compiler, *result);
      return library;
    }
  }
  fail("linking it needs a compiler, and {} is not installed; set CXX, or export a .so instead",
       compilers().front());
}

// With the stack first, an overflow traps and damages nothing.
fs::path link_wasm(const std::vector<fs::path>& parts, const fs::path& folder) {
  fs::path module = folder / "lib.wasm";
  std::vector<std::string> command{find_beside_sluice("wasm-ld").value_or("wasm-ld"),
                                   "--no-entry",
                                   "--allow-undefined",
                                   "--export-all",
                                   "--export-table",
                                   "--stack-first",
                                   "-zstack-size=1048576",
                                   "--strip-debug",
                                   "--whole-archive",
                                   "-o",
                                   module};
  for (const fs::path& part : parts) command.push_back(fs::absolute(part));
  const auto result = run_program(command);
  if (!result)
    fail("linking it needs wasm-ld, which is not installed; install LLVM's lld, or give a linked .wasm");
  require_success("wasm-ld", *result);
  return module;
}

}  // namespace sluice::tvm
