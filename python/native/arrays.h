#pragma once

#include <nanobind/nanobind.h>
#include <sluice/sluice.h>

// Between NumPy's arrays and Sluice's tensors. Every function here needs the GIL.
namespace sluice::binding {

// Each value is a contiguous array of numbers, which is shared, or a pair of a shape and a list of bytes.
Tensors to_tensors(const nanobind::dict& arrays);

// In the same forms. An array shares its tensor's memory if nothing else does.
nanobind::dict to_arrays(Tensors tensors);

// Any thread may drop a tensor, but only this lets go of the array that it shared.
void release_dropped_arrays();

}  // namespace sluice::binding
