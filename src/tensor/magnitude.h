#pragma once

#include <cstddef>
#include <span>

namespace sluice {

// Whether any of these FP32 numbers is a NaN, or is larger in magnitude than `limit`. They need no alignment.
bool any_beyond(std::span<const std::byte> floats, float limit);

}  // namespace sluice
