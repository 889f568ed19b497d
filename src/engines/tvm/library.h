#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "engines/tvm/host/gpu_host.h"

namespace sluice::tvm {

// A compiled library, loaded from a private copy, so that its file may change or go. Immutable.
class Library {
 public:
  // Equal files that are open at the same time share one.
  static std::shared_ptr<const Library> load(std::string file, std::vector<DeviceCode> device_code = {});

  Library(std::string file, std::vector<DeviceCode> device_code);

  // Null if the library itself has no such function.
  Kernel find(std::string_view name) const;

  // Its code keeps addresses within these, so they must be held for as long.
  const std::shared_ptr<const DeviceKernels>& device_kernels() const { return device_kernels_; }

  bool uses_barriers() const { return uses_barriers_; }

  // A weight that TVM v0.8 linked into the code, by its storage id in the graph that TVM wrote. Or null.
  const void* linked_param(std::size_t storage_id) const;

  // The kernels stay callable for as long as a copy of this lives.
  const std::shared_ptr<void>& code() const { return code_; }

  // For use with a graph whose storage ids are new, and whose weights are all in a params file.
  void save(const std::filesystem::path& path) const;

 private:
  std::string file_;
  std::shared_ptr<const DeviceKernels> device_kernels_;
  std::shared_ptr<void> code_;
  std::map<std::string, Kernel, std::less<>> functions_;
  bool uses_barriers_ = false;
};

}  // namespace sluice::tvm
