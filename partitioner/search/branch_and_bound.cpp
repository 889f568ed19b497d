#include "partitioner/search/scatter.h"
#include "partitioner/search/seating.h"

namespace sluice::planning {
namespace {

constexpr std::size_t kMostBranchingBlocks = 2048;  // it recurses once for each
constexpr std::size_t kMostBranches = 2'000'000;

// Seats are opened as they are needed, so like devices are never told apart.
class BranchAndBound {
 public:
  BranchAndBound(const Problem& problem, Progress& progress, Deadline deadline)
      : problem_(problem), progress_(progress), deadline_(deadline), seating_(problem) {}

  // Returns whether it saw every branch.
  bool seat_from(Block block) {
    if (block == problem_.blocks.size()) {
      progress_.offer(seating_.split());
      return true;
    }
    const auto open_seats = static_cast<std::uint32_t>(seating_.seats().size());
    bool complete = true;
    for (std::uint32_t seat = 0; seat < open_seats && complete; ++seat) complete = try_seat(block, seat);
    for (std::size_t mode = 0; mode < problem_.modes.size() && complete; ++mode) {
      if (!seating_.can_open(mode)) continue;
      seating_.open(mode);
      complete = try_seat(block, open_seats);
      seating_.close_last();
    }
    return complete;
  }

 private:
  bool try_seat(Block block, std::uint32_t seat) {
    if (++branches_ > kMostBranches || deadline_.passed_lately()) return false;
    if (!seating_.fits(block, seat)) return true;
    seating_.add(block, seat);
    const bool promising = seating_.can_beat(progress_.to_beat * (1 - kTolerance)) &&
                           seating_.latency() <= problem_.limits.max_latency * (1 + kTolerance);
    const bool complete = !promising || seat_from(block + 1);
    seating_.remove(block);
    return complete;
  }

  const Problem& problem_;
  Progress& progress_;
  Deadline deadline_;
  Seating seating_;
  std::size_t branches_ = 0;
};

}  // namespace

void branch_and_bound(const Problem& problem, Progress& progress, Deadline deadline) {
  if (progress.settled() || problem.blocks.size() > kMostBranchingBlocks) return;
  if (BranchAndBound(problem, progress, deadline).seat_from(0)) progress.lower_bound = progress.to_beat;
}

}  // namespace sluice::planning
