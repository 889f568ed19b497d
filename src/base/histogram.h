#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

namespace sluice {

inline constexpr std::array kSecondsBuckets{1e-5,   2.5e-5, 5e-5, 1e-4,  2.5e-4, 5e-4, 1e-3,
                                            2.5e-3, 5e-3,   0.01, 0.025, 0.05,   0.1,  0.25,
                                            0.5,    1.0,    2.5,  5.0,   10.0,   30.0, 60.0};
inline constexpr std::array kRowsBuckets{1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0};

// Counts values by the first upper bound that holds them. The last count is of those above all bounds.
template <const auto& Bounds>
struct Histogram {
  std::array<std::uint64_t, Bounds.size() + 1> counts{};
  double sum = 0;

  void add(double value) {
    ++counts[std::ranges::find_if(Bounds, [&](double bound) { return value <= bound; }) - Bounds.begin()];
    sum += value;
  }

  void merge(const Histogram& other) {
    std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
    sum += other.sum;
  }

  std::uint64_t count() const { return std::reduce(counts.begin(), counts.end()); }
};

}  // namespace sluice
