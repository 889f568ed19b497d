#pragma once

#include "tensor/tensor.h"

namespace sluice {

// How the classification extension reads one output.
struct Classifier {
  std::size_t count = 0;
  std::optional<bool> batch_axis;  // without it, the first axis is one from rank 2 up, unless it has one row
  std::span<const std::string> labels;

  // The `count` largest elements of a numeric tensor, or of each of its rows, largest first. Each is
  // "value:index", or "value:index:label" if it has a label.
  Tensor classify(const Tensor& scores) const;

  std::size_t memory_for(const Tensor& scores) const;
};

}  // namespace sluice
