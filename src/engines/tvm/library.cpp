#include "engines/tvm/library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "base/descriptor.h"
#include "base/files.h"
#include "base/text.h"
#include "engines/tvm/host/services.h"
#include "formats/tvm/byte_reader.h"
#include "formats/tvm/elf_library.h"

namespace sluice::tvm {
namespace {

// System libraries and C output import TVM's runtime by name. Exporting those names would clash with a real
// TVM in the same program, so this copy's imports become absolute addresses instead.
std::string with_services_bound(std::string file, const ElfLibrary& elf, bool is_aot) {
  for (ElfLibrary::Symbol symbol : elf.symbols()) {
    void* const service = symbol.imported() ? find_service(symbol.name, is_aot) : nullptr;
    if (service == nullptr) continue;
    symbol.record.st_info = ELF64_ST_INFO(STB_LOCAL, STT_FUNC);
    symbol.record.st_shndx = SHN_ABS;
    symbol.record.st_value = reinterpret_cast<std::uintptr_t>(service);
    file.replace(symbol.position, sizeof symbol.record, bytes_of(symbol.record));
  }
  return file;
}

// The dynamic loader knows a library by its path, so the descriptor must stay taken while it is loaded.
class MemoryImage {
 public:
  MemoryImage() : descriptor_(memfd_create("tvm-library", MFD_CLOEXEC)) {
    if (descriptor_ < 0) fail("cannot copy it to memory: {}", system_error_text());
  }

  ~MemoryImage() {
    if (handle_ != nullptr) dlclose(handle_);
    if (dlopen(path().c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr) close(descriptor_);
  }

  MemoryImage(const MemoryImage&) = delete;
  MemoryImage& operator=(const MemoryImage&) = delete;

  // Binds every symbol now, or a missing one would end the process in a request.
  void* open(std::string_view file) {
    write_file(path(), file);
    handle_ = dlopen(path().c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return handle_;
    std::string_view cause = dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread
    if (cause.starts_with(path() + ": ")) cause.remove_prefix(path().size() + 2);
    fail("it cannot be loaded: {}; link what it needs into it, or compile without that", printable(cause));
  }

 private:
  std::string path() const { return fmt::format("/proc/self/fd/{}", descriptor_); }

  int descriptor_;
  void* handle_ = nullptr;
};

}  // namespace

Library::Library(const LibraryFile& file)
    : device_kernels_(std::make_shared<DeviceKernels>(file.device_code())) {
  const ElfLibrary elf(file.bytes());
  const bool is_aot = file.is_aot();
  const auto image = std::make_shared<MemoryImage>();
  void* const handle = image->open(with_services_bound(file.bytes(), elf, is_aot));
  code_ = image;
  for (const ElfLibrary::Symbol& symbol : elf.symbols()) {
    uses_barriers_ |= symbol.name.ends_with("TVMBackendParallelBarrier");
    const std::string name(symbol.name);
    void* const address = symbol.imported() ? nullptr : dlsym(handle, name.c_str());
    if (address == nullptr) continue;
    if (symbol.is_function()) {
      functions_[name] = reinterpret_cast<Kernel>(address);
    } else if (name.starts_with("__TVM")) {  // a variable for the address of a service
      *static_cast<void**>(address) = find_service(symbol.name.substr(2), is_aot);
    }
  }
}

Kernel Library::find(std::string_view name) const {
  const auto found = functions_.find(name);
  return found != functions_.end() ? found->second : nullptr;
}

const void* Library::linked_param(std::size_t storage_id) const {
  const Kernel look_up = find(kLinkedParamLookup);
  Value id{.integer = static_cast<std::int64_t>(storage_id)};
  Value result{};
  int code = kIntegerCode;
  int result_code = kNullCode;
  if (look_up == nullptr || look_up(&id, &code, 1, &result, &result_code, nullptr) != 0) return nullptr;
  return result_code == kPointerCode ? result.pointer : nullptr;
}

}  // namespace sluice::tvm
