#include "platform/installation.h"

#include <dlfcn.h>

namespace sluice {
namespace {

namespace fs = std::filesystem;

// The folder of the program or the library that this code is part of.
fs::path own_folder() {
  static const char marker = 0;
  Dl_info info{};
  const bool is_library = dladdr(&marker, &info) != 0 &&
                          fs::path(info.dli_fname).filename().string().find(".so") != std::string::npos;
  return fs::canonical(is_library ? info.dli_fname : "/proc/self/exe").parent_path();
}

}  // namespace

std::optional<fs::path> find_beside_sluice(const std::string& file) {
  for (const char* folder : {".", "../" SLUICE_MODULE_FOLDER, "sluice"}) {
    if (fs::path path = own_folder() / folder / file; fs::exists(path)) return path;
  }
  return std::nullopt;
}

}  // namespace sluice
