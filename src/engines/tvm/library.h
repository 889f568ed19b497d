#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "engines/tvm/host/gpu_host.h"
#include "formats/tvm/stage.h"

namespace sluice::tvm {

// A compiled library, loaded into this process. Immutable.
class Library {
 public:
  static std::shared_ptr<const Library> of(const TvmStage& stage) {
    const LibraryFile& file = *stage.library();
    // AOT code keeps its tensors in a static array, so each executor needs a copy.
    return file.is_aot() ? std::make_shared<const Library>(file) : file.loaded<Library>();
  }

  explicit Library(const LibraryFile& file);

  // Null if the library itself has no such function.
  Kernel find(std::string_view name) const;

  // The library's code keeps addresses within these kernels, so they must live as long as it is loaded.
  const std::shared_ptr<const DeviceKernels>& device_kernels() const { return device_kernels_; }

  bool uses_barriers() const { return uses_barriers_; }

  // A weight that TVM v0.8 linked into the code, by its storage id in the graph that TVM wrote. Or null.
  const void* linked_param(std::size_t storage_id) const;

 private:
  std::shared_ptr<const DeviceKernels> device_kernels_;
  std::shared_ptr<void> code_;  // keeps the kernels callable
  std::map<std::string, Kernel, std::less<>> functions_;
  bool uses_barriers_ = false;
};

}  // namespace sluice::tvm
