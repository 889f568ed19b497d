#include "formats/tvm/library_file.h"

#include "base/files.h"
#include "base/text.h"
#include "formats/tvm/byte_reader.h"
#include "formats/tvm/elf_library.h"
#include "formats/tvm/wasm_module.h"

namespace sluice::tvm {

std::shared_ptr<const LibraryFile> LibraryFile::share(std::string bytes,
                                                      std::vector<DeviceCode> device_code) {
  static Mutex mutex;
  static std::vector<std::weak_ptr<const LibraryFile>> open_files;
  const Lock lock(mutex);
  std::erase_if(open_files, [](const auto& known) { return known.expired(); });
  for (const auto& known : open_files) {
    if (auto file = known.lock(); file && file->bytes_ == bytes) return file;
  }
  auto file = std::make_shared<const LibraryFile>(std::move(bytes), std::move(device_code));
  open_files.push_back(file);
  return file;
}

LibraryFile::LibraryFile(std::string bytes, std::vector<DeviceCode> device_code)
    : bytes_(std::move(bytes)), device_code_(std::move(device_code)) {
  if (is_wasm()) {
    for (const WasmInterface::Name& exported : read_wasm_interface(bytes_).exports) {
      if (exported.kind == WasmInterface::Kind::kFunction) functions_.insert(exported.name);
    }
    return;
  }
  const ElfLibrary elf(bytes_);
  for (const ElfLibrary::Symbol& symbol : elf.symbols()) {
    if (symbol.is_function() && !symbol.imported()) functions_.insert(symbol.name);
  }
}

bool LibraryFile::is_wasm() const {
  return tvm::is_wasm(bytes_);
}

void LibraryFile::save(const std::filesystem::path& path) const {
  if (is_wasm()) return write_file(path, bytes_);
  std::string file = bytes_;
  const ElfLibrary elf(bytes_);
  if (const auto index = index_of(elf.symbols(), kLinkedParamLookup)) {
    ElfLibrary::Symbol symbol = elf.symbols()[*index];
    symbol.record.st_name = 0;  // or it would answer the new ids with other ids' weights
    file.replace(symbol.position, sizeof symbol.record, bytes_of(symbol.record));
  }
  write_file(path, file);
}

}  // namespace sluice::tvm
