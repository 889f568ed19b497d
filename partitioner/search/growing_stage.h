#pragma once

#include "partitioner/search/bounds.h"

namespace sluice::planning {

// The sums of a set of blocks that grows and shrinks like a stack.
class GrowingStage {
 public:
  // Measures of work that bound what the rest of a chain needs. The last is its least latency, and each of
  // the others is its cheapest work at one set of prices.
  static constexpr std::size_t kMostMeasures = kMostPools + 2;
  using Work = std::array<double, kMostMeasures>;

  explicit GrowingStage(const Problem& problem);

  void push(Block block);
  void pop();
  void clear();

  const std::vector<Block>& blocks() const { return blocks_; }
  double compute_time(std::size_t mode) const { return sums()[mode]; }
  double weight_bytes() const { return sums()[own_columns_ - 1]; }
  double crossing_bytes() const { return sums()[own_columns_]; }
  double run_time(std::size_t mode) const {
    return compute_time(mode) + problem_.modes[mode].time_of(crossing_bytes(), sums()[own_columns_ + 1]);
  }

  const std::vector<Prices>& prices() const { return prices_; }
  const Work& total_work() const { return total_work_; }
  Work left_of(Work before) const;

 private:
  const double* sums() const { return &stack_[blocks_.size() * (own_columns_ + 2)]; }

  const Problem& problem_;
  std::vector<Prices> prices_;
  Work total_work_{};
  std::size_t own_columns_ = 0;  // a block's times, its measures of work, and its weights
  std::vector<double> columns_;  // by block
  std::vector<double> stack_;    // the sums at each height, then the bytes and the tensors that cross
  std::vector<Block> blocks_;
  std::vector<std::uint32_t> inside_;  // by net, how many of its blocks are here
};

}  // namespace sluice::planning
