#include "formats/tvm/link.h"

#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "formats/tvm/elf_library.h"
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

std::vector<std::string> compilers() {
  for (const char* variable : {"CXX", "CC"}) {
    if (const auto named = trim(environment_variable(variable)); !named.empty()) return {std::string(named)};
  }
  return {"c++", "g++", "clang++", "cc", "gcc", "clang"};
}

void write_headers(const fs::path& folder) {
  fs::create_directories(folder / "tvm/runtime");
  write_file(folder / "tvm/runtime/c_runtime_api.h", kRuntimeHeader);
  write_file(folder / "tvm/runtime/c_backend_api.h", "#include \"c_runtime_api.h\"\n");
}

}  // namespace

fs::path link_library(const std::vector<fs::path>& parts, const fs::path& folder) {
  fs::path library = folder / "lib.so";
  std::vector<std::string> arguments{"-shared",      "-fPIC", "-O2", "-fwrapv", "-fno-strict-aliasing",
                                     "-fpermissive", "-w",    "-I",  folder,    "-o",
                                     library};
  for (const fs::path& part : parts) {
    if (const std::string extension = extension_of(part); extension != ".c" && extension != ".cc") {
      with_context(printable(part.filename().string()), [&] { require_native_elf(MappedFile(part).text()); });
    }
    arguments.push_back(part);
  }
  arguments.emplace_back("-lm");
  write_headers(folder);

  for (const std::string& compiler : compilers()) {
    std::vector<std::string> command;
    for (const std::string_view word : split(compiler, ' ')) {
      if (!word.empty()) command.emplace_back(word);
    }
    command.insert(command.end(), arguments.begin(), arguments.end());
    if (const auto result = run_program(command)) {
      if (!result->succeeded)
        fail("{} cannot link it: {}", compiler, fmt::join(split(trim(result->output), '\n'), " | "));
      return library;
    }
  }
  fail("linking it needs a compiler, and {} is not installed; set CXX, or export a .so instead",
       compilers().front());
}

}  // namespace sluice::tvm
