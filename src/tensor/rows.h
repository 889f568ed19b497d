#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensor/tensor.h"

// Joining requests along the first axis of their tensors, and splitting the answer.
namespace sluice {

using TensorList = std::vector<Tensor>;

// The first dimension that all given inputs share, or 0 if there is none.
std::size_t rows_of(const TensorList& inputs);

// Whether the same inputs are given, and differ in their rows at most. Both must have rows.
bool joinable(const TensorList& first, const TensorList& second);

// Joins the requests into one. Copies of the last row fill it up to `least_rows`.
TensorList join_rows(std::span<const TensorList* const> requests, std::size_t least_rows = 0,
                     BufferPool& pool = BufferPool::global());

// Views of the outputs, for requests with these rows. Nothing unless every output has exactly all of the
// rows.
std::optional<std::vector<TensorList>> split_rows(const TensorList& outputs,
                                                  std::span<const std::size_t> rows);

}  // namespace sluice
