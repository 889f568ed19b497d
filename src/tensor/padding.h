#pragma once

#include "tensor/rows.h"

namespace sluice {

// How requests of unequal length share a batch. They are padded at the end, and their answers are trimmed.
struct Padding {
  struct Input {
    std::size_t index = 0;
    std::vector<std::size_t> axes;  // those that are as long as the request
    double value = 0;
    bool hides_start = false;  // as a mask does: padding changes a row that begins with `value`
  };
  struct OutputAxis {
    std::size_t index = 0;
    std::size_t axis = 0;
    std::int64_t excess = 0;  // over the request's length
  };

  std::vector<Input> inputs;  // empty if nothing is padded
  std::vector<OutputAxis> output_axes;
  std::size_t least_length = 1;  // of those that were checked
  std::size_t most_length = SIZE_MAX;

  // The request's length, or 0 if it must not be padded.
  std::size_t length_of(const TensorList& request) const;

  // Whether two requests that have lengths differ in those and their rows at most.
  bool joinable(const TensorList& first, const TensorList& second) const;

  // The request, padded or cut short.
  TensorList with_length(TensorList request, std::size_t length) const;

  // False, with no change, unless the answer has the shape of one to a request of length `padded`.
  bool trim(TensorList& answer, std::size_t padded, std::size_t length) const;
};

}  // namespace sluice
