#include "profiler/report/summary.h"

#include <algorithm>
#include <cmath>

namespace sluice {

void Samples::add(double value, std::size_t room) {
  ++count_;
  sum_ += value;
  squares_ += value * value;
  min_ = std::min(min_, value);
  max_ = std::max(max_, value);
  if (kept_.size() < room) {
    kept_.push_back(value);
  } else if (const std::uint64_t slot = random_() % count_; slot < room) {
    kept_[slot] = value;
  }
}

void Samples::merge(const Samples& other) {
  count_ += other.count_;
  sum_ += other.sum_;
  squares_ += other.squares_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
  kept_.insert(kept_.end(), other.kept_.begin(), other.kept_.end());
}

Summary Samples::summary() const {
  if (kept_.empty()) return {};
  std::vector<double> sorted = kept_;
  std::ranges::sort(sorted);
  const auto count = static_cast<double>(count_);
  const double mean = std::clamp(sum_ / count, min_, max_);
  return {.mean = mean,
          .median = sorted[sorted.size() / 2],
          .min = min_,
          .max = max_,
          .deviation = std::sqrt(std::max(0.0, (squares_ / count) - (mean * mean))),
          .p99 = sorted[sorted.size() * 99 / 100]};
}

}  // namespace sluice
