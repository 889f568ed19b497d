#pragma once

#include "tensor/tensor.h"

namespace sluice {

// The `count` largest elements of a numeric tensor, as "value:index", largest first. From rank 2 up, the
// first axis is the batch, and each row gets its own.
Tensor classify(const Tensor& scores, std::size_t count);

}  // namespace sluice
