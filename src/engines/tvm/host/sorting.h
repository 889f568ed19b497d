#pragma once

#include "engines/tvm/host/abi.h"

namespace sluice::tvm {

// One of TVM's `tvm.contrib.sort` functions, which its CPU kernels call instead of sorting, or null. Equal
// elements keep their order, and NaN counts as the greatest. Each throws on arguments that it cannot take.
const HostFunction* find_sort(std::string_view name);

}  // namespace sluice::tvm
