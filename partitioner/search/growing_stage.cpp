#include "partitioner/search/growing_stage.h"

#include <algorithm>

namespace sluice::planning {

// Once a pool is used up, prices at which it is dear give the better bound.
GrowingStage::GrowingStage(const Problem& problem)
    : problem_(problem), prices_{best_prices(problem)}, inside_(problem.blocks.nets.size()) {
  constexpr double kDear = 1000;
  for (std::size_t pool = 0; pool < problem.pool_count && problem.pool_count > 1; ++pool) {
    prices_.emplace_back(prices_.front())[pool] *= kDear;
  }
  own_columns_ = problem.modes.size() + prices_.size() + 2;
  for (Block block = 0; block < problem.blocks.size(); ++block) {
    for (std::size_t mode = 0; mode < problem.modes.size(); ++mode)
      columns_.push_back(problem.time(block, mode));
    for (std::size_t i = 0; i <= prices_.size(); ++i) {
      total_work_[i] += columns_.emplace_back(i < prices_.size() ? cheapest_work(problem, prices_[i], block)
                                                                 : least_time(problem, block));
    }
    columns_.push_back(problem.weight_bytes[block]);
  }
  stack_.resize((problem.blocks.size() + 1) * (own_columns_ + 2));
}

void GrowingStage::push(Block block) {
  const double* below = sums();
  blocks_.push_back(block);
  double* top = &stack_[blocks_.size() * (own_columns_ + 2)];
  for (std::size_t i = 0; i < own_columns_; ++i) top[i] = below[i] + columns_[(block * own_columns_) + i];
  double bytes = below[own_columns_];
  double tensors = below[own_columns_ + 1];
  for (const std::uint32_t index : problem_.blocks.nets_of[block]) {
    const Blocks::Net& net = problem_.blocks.nets[index];
    const std::size_t inside = ++inside_[index];
    const double change = (inside == 1 ? 1 : 0) - (inside == net.blocks.size() ? 1 : 0);
    bytes += change * net.bytes;
    tensors += change;
  }
  top[own_columns_] = tensors > 0 ? std::max(bytes, 0.0) : 0;
  top[own_columns_ + 1] = tensors;
}

void GrowingStage::pop() {
  for (const std::uint32_t net : problem_.blocks.nets_of[blocks_.back()]) --inside_[net];
  blocks_.pop_back();
}

void GrowingStage::clear() {
  while (!blocks_.empty()) pop();
}

GrowingStage::Work GrowingStage::left_of(Work before) const {
  for (std::size_t i = 0; i <= prices_.size(); ++i) before[i] -= sums()[problem_.modes.size() + i];
  return before;
}

}  // namespace sluice::planning
