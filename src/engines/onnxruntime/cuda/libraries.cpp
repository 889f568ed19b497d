#include "engines/onnxruntime/cuda/libraries.h"

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "engines/onnxruntime/runtime.h"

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
    from(offset, sizeof record).copy(reinterpret_cast<char*>(&record), sizeof record);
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

// pip puts ONNX Runtime in PACKAGES/onnxruntime/capi, and NVIDIA's libraries in PACKAGES/nvidia/*/lib. Those
// come before the system's, whose cuDNN may be for another CUDA under the same name.
std::vector<fs::path> folders_to_search(const fs::path& runtime_folder) {
  std::vector<fs::path> folders;
  for (const std::string_view named : split(environment_variable("LD_LIBRARY_PATH"), ':')) {
    if (!named.empty()) folders.emplace_back(named);
  }
  std::error_code absent;
  for (const fs::directory_entry& wheel : fs::directory_iterator(runtime_folder / "../../nvidia", absent))
    folders.push_back(wheel.path() / "lib");
  folders.emplace_back();  // a bare name is looked for in the system's folders
  return folders;
}

// Loads a library from the first folder that has it. The provider then finds it loaded under its name.
bool preload(const std::string& name, const std::vector<fs::path>& folders) {
  return std::ranges::any_of(folders, [&](const fs::path& folder) {
    return dlopen((folder / name).c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
  });
}

}  // namespace

std::vector<std::string> load_cuda_libraries() {
  const fs::path folder = onnx_runtime().library.parent_path();
  const fs::path provider = folder / "libonnxruntime_providers_cuda.so";
  for (const fs::path& part : {provider, folder / "libonnxruntime_providers_shared.so"}) {
    if (!fs::exists(part)) return {part.filename()};
  }
  // Newer providers open cuDNN, cuFFT and NVRTC only in the run that first needs them.
  std::vector<std::string> missing = libraries_needed_by(provider);
  const std::string cudnn = "libcudnn.so.9";
  if (std::ranges::count(missing, cudnn) == 0) missing.push_back(cudnn);
  const std::vector<fs::path> folders = folders_to_search(folder);
  std::erase_if(missing, [&](const std::string& name) { return preload(name, folders); });
  for (const char* rarely_needed : {"libcufft.so.12", "libnvrtc.so.13"}) preload(rarely_needed, folders);
  return missing;
}

}  // namespace sluice
