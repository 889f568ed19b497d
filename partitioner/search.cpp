#include "partitioner/search.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/text.h"

namespace sluice {
namespace {

// Round figures: they only have to steer near-ties towards the smaller cut.
constexpr double kBytesPerSecond = 30e9;
constexpr double kSecondsPerTensor = 0.5e-6;

// The indices of the boundaries that a stage may begin or end at.
std::vector<std::size_t> allowed_cuts(const std::vector<Boundary>& boundaries, std::size_t stages) {
  std::vector<std::size_t> all;
  std::vector<std::size_t> clean;
  for (std::size_t i = 0; i < boundaries.size(); ++i) {
    all.push_back(i);
    if (boundaries[i].fused_tensors == 0) clean.push_back(i);
  }
  return clean.size() > stages ? clean : all;
}

}  // namespace

double hand_off_seconds(const Boundary& boundary) {
  return (static_cast<double>(boundary.bytes) / kBytesPerSecond) +
         (static_cast<double>(boundary.tensors) * kSecondsPerTensor);
}

Split balance(const CostGraph& graph, const std::vector<double>& cores) {
  if (cores.empty() || graph.nodes.size() < cores.size()) {
    fail("the model cannot be cut into {} stages: it has {} to share among them", cores.size(),
         count_of(graph.nodes.size(), "node"));
  }
  const std::vector<Boundary> boundaries = boundaries_of(graph);
  const std::vector<std::size_t> cuts = allowed_cuts(boundaries, cores.size());

  // best[s][c] is the best way for s stages to cover all before cuts[c].
  struct Cell {
    double slowest = std::numeric_limits<double>::infinity();
    std::size_t begin = 0;  // of its last stage
  };
  std::vector best(cores.size() + 1, std::vector<Cell>(cuts.size()));
  best[0][0].slowest = 0;
  for (std::size_t stage = 0; stage < cores.size(); ++stage) {
    for (std::size_t end = 1; end < cuts.size(); ++end) {
      Cell& cell = best[stage + 1][end];
      const Boundary& last = boundaries[cuts[end]];
      for (std::size_t begin = stage == 0 ? 1 : end; begin-- > 0;) {
        const Boundary& first = boundaries[cuts[begin]];
        const double work = last.seconds_before - first.seconds_before + hand_off_seconds(last);
        if (work / cores[stage] >= cell.slowest) break;  // it only grows from here
        const double slowest =
            std::max(best[stage][begin].slowest, (work + hand_off_seconds(first)) / cores[stage]);
        if (slowest < cell.slowest) cell = {slowest, begin};
      }
    }
  }

  Split split{.assignment = Assignment(graph.nodes.size()),
              .seconds_per_request = best.back().back().slowest};
  for (std::size_t stage = cores.size(), end = cuts.size() - 1; stage > 0; --stage) {
    const std::size_t begin = best[stage][end].begin;
    std::fill_n(&split.assignment[cuts[begin]], cuts[end] - cuts[begin], stage - 1);
    end = begin;
  }
  return split;
}

}  // namespace sluice
