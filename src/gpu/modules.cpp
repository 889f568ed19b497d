#include "gpu/modules.h"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <stdexcept>

#include "base/mutex.h"
#include "platform/installation.h"

namespace sluice::gpu {
namespace {

namespace fs = std::filesystem;

std::array<std::atomic<Driver*>, 2> loaded_drivers;

fs::path find_module(Api api) {
  const std::string file = "sluice-" + name_of(api) + ".so";
  if (const auto path = find_beside_sluice(file)) return *path;
  throw std::runtime_error("this build has no " + file + "; build Sluice where " +
                           (api == Api::kCuda ? "the CUDA toolkit is" : "OpenCL's headers are") +
                           " installed");
}

std::string explain_load_failure(const std::string& cause) {
  for (const auto& [library, meaning] :
       {std::pair{"libcuda.so.1: cannot open", "no NVIDIA driver is installed"},
        {"libOpenCL.so.1: cannot open", "no OpenCL loader is installed"},
        {"undefined symbol: cu", "the NVIDIA driver is too old"}}) {
    if (cause.find(library) != std::string::npos) return std::string(meaning) + " (" + cause + ")";
  }
  return cause;
}

Driver* load_driver(Api api) {
  void* module = dlopen(find_module(api).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "sluice_gpu_driver_2") : nullptr;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is per thread
  if (entry == nullptr) throw std::runtime_error(explain_load_failure(dlerror()));
  return reinterpret_cast<decltype(&sluice_gpu_driver_2)>(entry)();
}

}  // namespace

std::string name_of(Api api) {
  return api == Api::kCuda ? "cuda" : "opencl";
}

Driver& driver_of(Api api) {
  static Mutex mutex;
  const Lock lock(mutex);
  std::atomic<Driver*>& driver = loaded_drivers.at(static_cast<std::size_t>(api));
  if (driver.load() == nullptr) driver.store(load_driver(api));
  return *driver.load();
}

std::optional<std::string> fatal_fault() {
  for (const std::atomic<Driver*>& loaded : loaded_drivers) {
    const Driver* driver = loaded.load();
    if (auto fault = driver != nullptr ? driver->fatal_fault() : std::nullopt) return fault;
  }
  return std::nullopt;
}

}  // namespace sluice::gpu
