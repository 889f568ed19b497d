#include "scheduler/near_lengths.h"

#include <algorithm>
#include <numeric>

namespace sluice {
namespace {

// What a run costs apart from its positions, in positions. It is mostly the reading of the weights, so it
// differs little between models.
constexpr double kCostOfARun = 19;

}  // namespace

// The best batch is a run of neighbours in the order of length.
std::vector<std::size_t> choose_near_lengths(std::span<const PaddedRequest> requests, std::size_t max_rows,
                                             bool with_oldest) {
  std::vector<std::size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return requests[i].length; });

  std::span<const std::size_t> best;
  double most_saved = -1;
  for (std::size_t first = 0; first < order.size(); ++first) {
    const std::size_t longest = requests[order[first]].length;
    std::size_t rows = 0;
    double saved = -kCostOfARun;
    bool has_oldest = false;
    for (std::size_t last = first; last < order.size(); ++last) {
      const PaddedRequest& request = requests[order[last]];
      rows += request.rows;
      if (rows > max_rows) break;
      has_oldest |= order[last] == 0;
      saved += kCostOfARun - static_cast<double>((longest - request.length) * request.rows);
      if (saved <= most_saved || (with_oldest && !has_oldest)) continue;
      most_saved = saved;
      best = std::span(order).subspan(first, last + 1 - first);
    }
  }
  std::vector<std::size_t> chosen(best.begin(), best.end());
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace sluice
