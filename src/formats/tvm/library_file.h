#pragma once

#include <filesystem>
#include <set>

#include "base/mutex.h"
#include "formats/tvm/blob.h"

namespace sluice::tvm {

// The function by which a library of TVM v0.8 gives the weights that are linked into it.
inline constexpr std::string_view kLinkedParamLookup = "_lookup_linked_param";

// The kernel that Sluice adds to an AOT build, which runs the whole model.
inline constexpr std::string_view kAotEntry = "sluice_aot_main";

// The bytes of a shared library or a WebAssembly module, in memory, so that its file may change or go.
// Immutable.
class LibraryFile {
 public:
  // Equal files that are open at the same time share one.
  static std::shared_ptr<const LibraryFile> share(std::string bytes, std::vector<DeviceCode> device_code);

  LibraryFile(std::string bytes, std::vector<DeviceCode> device_code);

  const std::string& bytes() const { return bytes_; }
  const std::vector<DeviceCode>& device_code() const { return device_code_; }
  DLDeviceType device_type() const {
    return device_code_.empty() ? kDLCPU : device_code_.front().device_type;
  }
  bool is_wasm() const;
  bool is_aot() const { return has_function(kAotEntry); }
  bool has_function(std::string_view name) const { return functions_.contains(name); }

  // Writes a copy for a graph whose storage ids are new, and whose weights are all in a params file.
  void save(const std::filesystem::path& path) const;

  // The engine's loaded form of this file, made on the first call. It lives at least as long as this object.
  template <typename Loaded>
  std::shared_ptr<const Loaded> loaded() const {
    const Lock lock(mutex_);
    if (!loaded_) loaded_ = std::make_shared<const Loaded>(*this);
    return std::static_pointer_cast<const Loaded>(loaded_);
  }

 private:
  std::string bytes_;
  std::vector<DeviceCode> device_code_;
  std::set<std::string_view> functions_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<const void> loaded_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice::tvm
