#pragma once

#include "partitioner/search/problem.h"

namespace sluice::planning {

// A price for a unit of time on each pool's devices. Whatever the prices, the blocks cannot be had for less
// than each at its cheapest, and devices that are busy for a time T earn T times their prices.
using Prices = std::array<double, kMostPools>;

double cheapest_work(const Problem& problem, const Prices& prices, Block block);
double price_of(const DeviceCounts& devices, const Prices& prices);

// The prices that give the highest lower bound: the dual of sharing out divisible blocks.
Prices best_prices(const Problem& problem);

// The block's time in its fastest mode.
double least_time(const Problem& problem, Block block);

double least_latency(const Problem& problem);

// A time for each sample that no placement beats. kUnlimited if a block can run nowhere.
double lower_bound_of(const Problem& problem);

}  // namespace sluice::planning
