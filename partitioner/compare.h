#pragma once

#include "tensor/tensor.h"

namespace sluice {

// The largest difference between two results, as a share of the largest magnitude in `expected`. Throws if
// it is over 1e-4 (1e-2 for 16-bit floats), or if types, shapes, integers, strings, NaNs or infinities
// differ.
double compare_values(const NamedTensor& expected, const Tensor& actual);

// The same measure, for all of a request's outputs. It is infinite where compare_values would throw for any
// tolerance.
double largest_error(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual);

// Like compare_values, but allows a tenth for another device's arithmetic. That is far above what TF32 or
// FP16 costs a deep network, and far below what a wrong kernel or a missed wait does.
double compare_roughly(const NamedTensor& expected, const Tensor& actual);

// For a random result: throws if the types or ranks differ.
void compare_kinds(const NamedTensor& expected, const Tensor& actual);

// For a result that rounding can change by any amount: throws if the types or ranks differ, or if it has a
// NaN or an infinity and `expected` has none.
void compare_finiteness(const NamedTensor& expected, const Tensor& actual);

}  // namespace sluice
