#include "partitioner/search/bounds.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sluice::planning {
namespace {

double work_bound(const Problem& problem, const Prices& prices, Block stride = 1) {
  double work = 0;
  for (Block block = 0; block < problem.blocks.size(); block += stride)
    work += cheapest_work(problem, prices, block);
  return std::isinf(work) ? work : work / price_of(problem.devices, prices);
}

// Prices each pool by its speed, which is best if the pools differ in nothing else.
Prices first_prices(const Problem& problem) {
  Prices prices{};
  for (std::size_t i = 0; i < problem.modes.size(); ++i) {
    double own = 0;
    double least = 0;
    for (Block block = 0; block < problem.blocks.size(); ++block) {
      if (problem.time(block, i) == kUnlimited) continue;
      own += problem.time(block, i) * static_cast<double>(problem.modes[i].width);
      least += least_time(problem, block);
    }
    double& price = prices[problem.modes[i].pool()];
    price = std::max({price, 1e-6, own > 0 ? least / own : 1});
  }
  return prices;
}

}  // namespace

double cheapest_work(const Problem& problem, const Prices& prices, Block block) {
  double cheapest = kUnlimited;
  for (std::size_t i = 0; i < problem.modes.size(); ++i) {
    const Mode& mode = problem.modes[i];
    cheapest =
        std::min(cheapest, problem.time(block, i) * static_cast<double>(mode.width) * prices[mode.pool()]);
  }
  return cheapest;
}

double price_of(const DeviceCounts& devices, const Prices& prices) {
  return std::inner_product(devices.begin(), devices.end(), prices.begin(), 0.0);
}

// The bound has ridges where several prices must move together, so it tries each subset of the pools. Any
// prices are valid, so a sample of a large graph will do.
Prices best_prices(const Problem& problem) {
  constexpr int kHalvings = 24;
  constexpr int kMostStepsOfOneSize = 4;
  constexpr std::size_t kMostTermsInStep = 100'000;
  const auto stride =
      static_cast<Block>(1 + ((problem.times.size() << problem.pool_count) / kMostTermsInStep));
  Prices best = first_prices(problem);
  double highest = work_bound(problem, best, stride);
  for (int halving = 0; halving < kHalvings && problem.pool_count > 1; ++halving) {
    const double factor = std::exp(std::ldexp(2.0, -halving));
    bool rose = true;
    for (int step = 0; step < kMostStepsOfOneSize && std::exchange(rose, false); ++step) {
      for (unsigned subset = 1; subset + 1 < 1U << problem.pool_count; ++subset) {
        Prices prices = best;
        for (std::size_t pool = 0; pool < problem.pool_count; ++pool) {
          if (((subset >> pool) & 1U) != 0) prices[pool] *= factor;
        }
        if (const double bound = work_bound(problem, prices, stride); bound > highest * (1 + kTolerance)) {
          highest = bound;
          best = prices;
          rose = true;
        }
      }
    }
  }
  return best;
}

double least_time(const Problem& problem, Block block) {
  double least = kUnlimited;
  for (std::size_t mode = 0; mode < problem.modes.size(); ++mode)
    least = std::min(least, problem.time(block, mode));
  return least;
}

double least_latency(const Problem& problem) {
  double time = 0;
  for (Block block = 0; block < problem.blocks.size(); ++block) time += least_time(problem, block);
  return problem.batch * time;
}

double lower_bound_of(const Problem& problem) {
  double bound = work_bound(problem, best_prices(problem));
  for (Block block = 0; block < problem.blocks.size() && !problem.limits.replicas; ++block) {
    bound = std::max(bound, least_time(problem, block));
  }
  return bound;
}

}  // namespace sluice::planning
