#pragma once

#include "tensor/tensor.h"

namespace sluice {

// The `count` largest elements of a numeric tensor, as "value:index", largest first. From rank 2 up, the
// first axis is the batch, and each row gets its own. As in Triton, a single row keeps no axis unless the
// model is batched.
Tensor classify(const Tensor& scores, std::size_t count, bool is_batched);

std::size_t memory_to_classify(const Tensor& scores, std::size_t count);

}  // namespace sluice
