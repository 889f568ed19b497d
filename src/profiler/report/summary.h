#pragma once

#include <cstdint>
#include <limits>
#include <random>
#include <vector>

namespace sluice {

struct Summary {
  double mean = 0;
  double median = 0;
  double min = 0;
  double max = 0;
  double deviation = 0;
  double p99 = 0;
};

// Exact moments and extremes, and a bounded uniform sample for percentiles.
class Samples {
 public:
  static constexpr std::size_t kMostKept = std::size_t{1} << 20U;

  void add(double value, std::size_t room = kMostKept);

  // `other` must have seen values at about the same rate, or the percentiles are skewed.
  void merge(const Samples& other);

  std::uint64_t count() const { return count_; }
  double sum() const { return sum_; }
  Summary summary() const;  // all zero without values

 private:
  std::uint64_t count_ = 0;
  double sum_ = 0;
  double squares_ = 0;
  double min_ = std::numeric_limits<double>::infinity();
  double max_ = 0;
  std::vector<double> kept_;
  std::minstd_rand random_;
};

}  // namespace sluice
