#pragma once

#include "engines/tvm/host/abi.h"

// TVM's `tvm.contrib.sort` functions, which its CPU kernels call instead of sorting. Equal elements keep
// their order, and NaN counts as the greatest. Each throws on arguments that it cannot take.
namespace sluice::tvm {

void sort(const Call& call);         // input, values, axis, ascending
void argsort(const Call& call);      // input, indices, axis, ascending
void argsort_nms(const Call& call);  // input, the length to sort of each row, indices, axis, ascending
void topk(const Call& call);         // input, values and/or indices, k, axis, which of the two, ascending

}  // namespace sluice::tvm
