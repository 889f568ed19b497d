#include "engines/onnx/cuda/libraries.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/files.h"
#include "engines/onnx/runtime.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;

// The DT_NEEDED entries of a shared library. The loader itself would name only the first that is missing.
std::vector<std::string> libraries_needed_by(const fs::path& library) {
  const MappedFile file(library);
  const auto from = [&](std::uint64_t offset, std::size_t least) {
    if (offset > file.text().size() || file.text().size() - offset < least)
      fail("{} is damaged; install ONNX Runtime again", library.string());
    return file.text().substr(offset);
  };
  const auto read = [&]<typename Record>(Record record, std::uint64_t offset) {
    std::memcpy(&record, from(offset, sizeof record).data(), sizeof record);
    return record;
  };
  const auto header = read(Elf64_Ehdr(), 0);
  const auto section = [&](std::size_t index) {
    return read(Elf64_Shdr(), header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  std::vector<std::string> names;
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr table = section(index);
    for (std::uint64_t at = 0; table.sh_type == SHT_DYNAMIC && at < table.sh_size; at += sizeof(Elf64_Dyn)) {
      const auto entry = read(Elf64_Dyn(), table.sh_offset + at);
      if (entry.d_tag != DT_NEEDED) continue;
      const std::string_view rest = from(section(table.sh_link).sh_offset + entry.d_un.d_val, 1);
      names.emplace_back(rest.substr(0, rest.find('\0')));
    }
  }
  return names;
}

// pip puts ONNX Runtime in PACKAGES/onnxruntime/capi, and NVIDIA's libraries in PACKAGES/nvidia/*/lib.
std::vector<fs::path> wheel_folders(const fs::path& runtime_folder) {
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const fs::directory_entry& wheel : fs::directory_iterator(runtime_folder / "../../nvidia", absent))
    folders.push_back(wheel.path() / "lib");
  return folders;
}

// The provider then finds it by its name, as one that is loaded already.
bool preload(const std::string& name, const std::vector<fs::path>& folders) {
  const auto loads_from = [&](const fs::path& folder) {
    return dlopen((folder / name).c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
  };
  return loads_from({}) || std::ranges::any_of(folders, loads_from);
}

}  // namespace

std::vector<std::string> load_cuda_libraries() {
  const fs::path folder = onnx_runtime().library.parent_path();
  const fs::path provider = folder / "libonnxruntime_providers_cuda.so";
  for (const fs::path& part : {provider, folder / "libonnxruntime_providers_shared.so"}) {
    if (!fs::exists(part)) return {part.filename()};
  }
  // Newer providers open cuDNN and cuFFT only in the run that first needs them.
  std::vector<std::string> missing = libraries_needed_by(provider);
  const std::string cudnn = "libcudnn.so.9";
  if (std::ranges::count(missing, cudnn) == 0) missing.push_back(cudnn);
  const std::vector<fs::path> folders = wheel_folders(folder);
  std::erase_if(missing, [&](const std::string& name) { return preload(name, folders); });
  if (missing.empty()) preload("libcufft.so.12", folders);  // few models need it
  return missing;
}

}  // namespace sluice
