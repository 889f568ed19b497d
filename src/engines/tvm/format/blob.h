#pragma once

#include <optional>

#include "engines/tvm/format/params.h"

// The `__tvm_dev_mblob` of a library: the modules that were exported along with its code.
namespace sluice::tvm {

// Its views point into the bytes that it was read from.
struct Blob {
  std::optional<std::string_view> graph_json;  // of a factory library
  std::vector<Param> params;
  std::vector<std::string_view> device_kinds;  // "cuda" or "opencl", for each module of device code

  // The blob as TVM's `remove_params` would have made it. Empty if there are no params to remove.
  std::string without_params;
};

// Throws, naming the kind, for a module that no graph executor runs.
Blob parse_blob(std::string_view bytes);

}  // namespace sluice::tvm
