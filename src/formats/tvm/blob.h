#pragma once

#include <optional>

#include "formats/tvm/params.h"

// The `__tvm_dev_mblob` of a library: the modules that were exported along with its code.
namespace sluice::tvm {

// Kernels for a GPU, which the library's own functions launch by name.
struct DeviceCode {
  // What an argument past a kernel's own sets.
  enum class Setting : std::uint8_t { kGridX, kGridY, kGridZ, kBlockX, kBlockY, kBlockZ, kSharedBytes };

  struct Kernel {
    std::string name;
    std::vector<DLDataType> arguments;
    std::vector<Setting> settings;
  };

  DLDeviceType device_type = kDLCUDA;
  std::vector<Kernel> kernels;
  std::string image;
};

// Its views point into the bytes that it was read from.
struct Blob {
  std::optional<std::string_view> graph_json;  // of a factory library
  std::vector<Param> params;
  std::vector<DeviceCode> device_code;  // all for one type of device

  // The blob as TVM's `remove_params` would have made it. Empty if there are no params to remove.
  std::string without_params;
};

// Throws, naming the kind, for a module that no graph executor runs.
Blob parse_blob(std::string_view bytes);

}  // namespace sluice::tvm
