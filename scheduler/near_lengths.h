#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace sluice {

struct PaddedRequest {
  std::size_t length = 0;
  std::size_t rows = 1;
};

// Chooses the requests to pad into one batch of at most `max_rows`, and gives their positions, ascending.
// They are listed oldest first, and each has fewer rows than that. The batch is the one that does the most
// real work for its cost, of those that have the oldest request if `with_oldest`.
std::vector<std::size_t> choose_near_lengths(std::span<const PaddedRequest> requests, std::size_t max_rows,
                                             bool with_oldest);

}  // namespace sluice
