#pragma once

#include <functional>
#include <optional>
#include <vector>

// Choosing how to compute each part of a model, for the least time within a limit on the error.
namespace sluice {

struct MixProblem {
  struct Choice {
    std::size_t kind = 0;  // neighbours of one kind are one stage
    double seconds = 0;
    bool is_exact = true;
  };

  struct Part {
    std::vector<Choice> choices;  // at least one is exact
    double seconds_to_cut = 0;    // if it is of another kind than the part before
  };

  std::vector<Part> parts;
};

using Mix = std::vector<std::size_t>;  // a choice for each part

double seconds_of(const MixProblem& problem, const Mix& mix);

Mix fastest_exact_mix(const MixProblem& problem);

// The fastest mix whose error it has found to be at most `limit`, or else the fastest exact one. Measuring is
// slow, so it measures each inexact choice alone, supposes that independent errors add up as their squares
// do, and then measures a few likely mixes.
Mix fastest_mix_within(const MixProblem& problem, double limit,
                       const std::function<double(const Mix&)>& error_of);

}  // namespace sluice
