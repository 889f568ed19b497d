#include "partitioner/search/mix.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace sluice {
namespace {

constexpr double kRuledOut = std::numeric_limits<double>::infinity();
constexpr int kMostMeasuredMixes = 10;

using Errors = std::vector<std::vector<double>>;  // by part and choice

struct RatedMix {
  Mix mix;
  double seconds = 0;
  double squared_error = 0;
};

double seconds_to_add(const MixProblem& problem, const Mix& before, std::size_t part, std::size_t choice) {
  const MixProblem::Part& own = problem.parts[part];
  const bool is_cut =
      part > 0 && problem.parts[part - 1].choices[before[part - 1]].kind != own.choices[choice].kind;
  return own.choices[choice].seconds + (is_cut ? own.seconds_to_cut : 0);
}

// Leaves the mixes that no faster one comes near in error, the fastest first.
void keep_front(std::vector<RatedMix>& mixes) {
  constexpr double kClearlyLess = 0.98;  // which bounds their number
  std::ranges::sort(mixes, {},
                    [](const RatedMix& each) { return std::pair(each.seconds, each.squared_error); });
  std::vector<RatedMix> front;
  for (RatedMix& each : mixes) {
    if (front.empty() || each.squared_error < kClearlyLess * front.back().squared_error)
      front.push_back(std::move(each));
  }
  mixes = std::move(front);
}

std::vector<RatedMix> front_of(const MixProblem& problem, const Errors& errors) {
  std::vector<RatedMix> mixes(1);
  for (std::size_t part = 0; part < problem.parts.size(); ++part) {
    std::vector<RatedMix> longer;
    for (std::size_t choice = 0; choice < errors[part].size(); ++choice) {
      if (errors[part][choice] == kRuledOut) continue;
      std::vector<RatedMix> ending_so = mixes;
      for (RatedMix& each : ending_so) {
        each.seconds += seconds_to_add(problem, each.mix, part, choice);
        each.squared_error += errors[part][choice] * errors[part][choice];
        each.mix.push_back(choice);
      }
      keep_front(ending_so);
      std::ranges::move(ending_so, std::back_inserter(longer));
    }
    mixes = std::move(longer);
  }
  keep_front(mixes);
  return mixes;
}

template <typename Estimate>
Errors errors_by(const MixProblem& problem, const Estimate& of_inexact_choice) {
  Errors errors(problem.parts.size());
  for (std::size_t part = 0; part < errors.size(); ++part) {
    for (const MixProblem::Choice& choice : problem.parts[part].choices)
      errors[part].push_back(choice.is_exact ? 0 : of_inexact_choice(part, errors[part].size()));
  }
  return errors;
}

Mix fastest_mix(const MixProblem& problem, double error_if_inexact) {
  return front_of(problem, errors_by(problem, [&](std::size_t, std::size_t) { return error_if_inexact; }))
      .front()
      .mix;
}

}  // namespace

double seconds_of(const MixProblem& problem, const Mix& mix) {
  double seconds = 0;
  for (std::size_t part = 0; part < mix.size(); ++part)
    seconds += seconds_to_add(problem, mix, part, mix[part]);
  return seconds;
}

Mix fastest_exact_mix(const MixProblem& problem) {
  return fastest_mix(problem, kRuledOut);
}

Mix fastest_mix_within(const MixProblem& problem, double limit,
                       const std::function<double(const Mix&)>& error_of) {
  Mix exact = fastest_exact_mix(problem);
  Mix fastest = fastest_mix(problem, 0);
  if (fastest == exact || error_of(fastest) <= limit) return fastest;

  const Errors errors = errors_by(problem, [&](std::size_t part, std::size_t choice) {
    const std::vector<MixProblem::Choice>& choices = problem.parts[part].choices;
    if (choices[choice].seconds >= choices[exact[part]].seconds) return kRuledOut;
    Mix alone = exact;
    alone[part] = choice;
    return error_of(alone);
  });
  double most_estimated = 1.25 * limit;  // errors may also cancel
  int measured = 0;
  for (const RatedMix& each : front_of(problem, errors)) {
    const double estimated = std::sqrt(each.squared_error);
    if (estimated > most_estimated || each.mix == fastest) continue;
    if (each.mix == exact || measured++ == kMostMeasuredMixes) break;
    const double error = error_of(each.mix);
    if (error <= limit) return each.mix;
    most_estimated = estimated * std::clamp(limit / error, 0.5, 0.95);
  }
  return exact;
}

}  // namespace sluice
