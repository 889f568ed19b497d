#include "partitioner/search/partial_split.h"
#include "partitioner/search/scatter.h"

namespace sluice::planning {
namespace {

constexpr std::size_t kMostBranchingBlocks = 2048;  // the search recurses once for each block
constexpr std::size_t kMostBranches = 2'000'000;

// Replica groups are opened as they are needed, so like devices are never told apart.
class BranchAndBound {
 public:
  BranchAndBound(const Problem& problem, Progress& progress, Deadline deadline)
      : problem_(problem), progress_(progress), deadline_(deadline), partial_(problem) {}

  // Returns whether it saw every branch.
  bool place_from(Block block) {
    if (block == problem_.blocks.size()) {
      progress_.offer(partial_.split());
      return true;
    }
    const auto open_groups = static_cast<std::uint32_t>(partial_.groups().size());
    bool complete = true;
    for (std::uint32_t group = 0; group < open_groups && complete; ++group)
      complete = try_group(block, group);
    for (std::size_t mode = 0; mode < problem_.modes.size() && complete; ++mode) {
      if (!partial_.can_open(mode)) continue;
      partial_.open(mode);
      complete = try_group(block, open_groups);
      partial_.close_last();
    }
    return complete;
  }

 private:
  bool try_group(Block block, std::uint32_t group) {
    if (++branches_ > kMostBranches || deadline_.passed_lately()) return false;
    if (!partial_.fits(block, group)) return true;
    partial_.add(block, group);
    const bool promising = partial_.can_beat(progress_.to_beat * (1 - kTolerance)) &&
                           partial_.latency() <= problem_.limits.max_latency * (1 + kTolerance);
    const bool complete = !promising || place_from(block + 1);
    partial_.remove(block);
    return complete;
  }

  const Problem& problem_;
  Progress& progress_;
  Deadline deadline_;
  PartialSplit partial_;
  std::size_t branches_ = 0;
};

}  // namespace

void branch_and_bound(const Problem& problem, Progress& progress, Deadline deadline) {
  if (progress.settled() || problem.blocks.size() > kMostBranchingBlocks) return;
  if (BranchAndBound(problem, progress, deadline).place_from(0)) progress.lower_bound = progress.to_beat;
}

}  // namespace sluice::planning
