#include "engines/onnxruntime/runtime.h"

#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "platform/installation.h"

namespace sluice {
namespace {

constexpr const char* kRuntimeVariable = "SLUICE_ONNXRUNTIME";

// Microsoft's builds start to report as they load, before their API could say no. Adding a variable races
// with threads that read the environment, so this also runs as Sluice itself is loaded.
[[gnu::constructor]] void turn_telemetry_off() {
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);  // NOLINT(concurrency-mt-unsafe)
}

OnnxRuntime load_runtime(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) fail("it is not a file");
  const std::filesystem::path real = std::filesystem::canonical(file);  // its providers lie beside that
  turn_telemetry_off();
  void* const library = dlopen(real.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("{}", dlerror());  // NOLINT(concurrency-mt-unsafe): it is per thread
  const auto entry = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(library, "OrtGetApiBase"));
  if (entry == nullptr) fail("it is another library");
  const std::string version = entry()->GetVersionString();
  const OrtApi* const api = entry()->GetApi(ORT_API_VERSION);
  if (api == nullptr) fail("it is release {}", printable(version));
  Ort::InitApi(api);
  return {version, real, std::ranges::count(Ort::GetAvailableProviders(), "CUDAExecutionProvider") > 0};
}

OnnxRuntime find_and_load_runtime() {
  const std::string_view named = environment_variable(kRuntimeVariable);
  const std::optional<std::filesystem::path> file =
      named.empty() ? find_beside_sluice("libonnxruntime.so") : named;
  const std::string advice =
      fmt::format("set ${} to the libonnxruntime.so of ONNX Runtime 1.{} or later{}", kRuntimeVariable,
                  ORT_API_VERSION, named.empty() ? ", or install Sluice again" : ", or unset it");
  if (!file) fail(ErrorCode::kInternal, "this Sluice has lost its ONNX Runtime; {}", advice);
  try {
    return load_runtime(*file);
  } catch (const std::exception& error) {
    fail(ErrorCode::kInternal, "cannot load {} as ONNX Runtime: {}; {}", printable(file->string()),
         error.what(), advice);
  }
}

}  // namespace

const OnnxRuntime& onnx_runtime() {
  static const auto* const runtime = new OnnxRuntime(find_and_load_runtime());  // outlives all sessions
  return *runtime;
}

}  // namespace sluice
