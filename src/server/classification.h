#pragma once

#include "core/tensor.h"

namespace sluice {

// The `count` largest elements along the last axis of a numeric tensor, as "value:index", largest first.
Tensor classify(const Tensor& scores, std::size_t count);

}  // namespace sluice
