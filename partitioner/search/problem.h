#pragma once

#include <array>
#include <utility>

#include "partitioner/search/blocks.h"
#include "partitioner/search/search.h"

namespace sluice::planning {

// Times that differ by less than this share are equal.
inline constexpr double kTolerance = 1e-9;

using DeviceCounts = std::array<std::uint16_t, kMostPools>;  // by pool

// One way to run a replica.
struct Mode {
  Placement::Replica replica;
  std::size_t width = 1;
  double memory = 0;
  double time_per_byte = 0;
  double time_per_transfer = 0;  // for each sample

  std::size_t pool() const { return replica.pool; }
  double time_of(double bytes, double transfers) const {
    return (bytes * time_per_byte) + (transfers * time_per_transfer);
  }
};

// A cost table at one batch size, summed over blocks.
struct Problem {
  Problem(const CostTable& table, Blocks merged, std::size_t batch_size, SearchLimits search_limits);

  double time(Block block, std::size_t mode) const { return times[(block * modes.size()) + mode]; }

  // The most replicas that the devices can hold.
  std::size_t most_replicas() const;

  Blocks blocks;
  double batch = 1;
  SearchLimits limits;
  std::size_t pool_count = 0;
  DeviceCounts devices{};
  std::vector<Mode> modes;
  std::vector<double> times;         // kUnlimited where a block cannot run, or does not fit
  std::vector<double> weight_bytes;  // by block
};

// A placement of blocks in which the replicas of each group are alike.
struct Split {
  struct UniformGroup {
    std::size_t mode = 0;
    std::size_t replicas = 1;
    double run_time = 0;  // for each sample, on one replica

    double load() const { return run_time / static_cast<double>(replicas); }
  };

  std::vector<UniformGroup> groups;
  std::vector<std::uint32_t> group_of;  // by block

  double time() const;
};

// Gives the devices that a split leaves over to its slowest groups, if replicas are allowed.
void use_spare_devices(const Problem& problem, Split& split);

// What a search of one space has found and proved so far.
struct Progress {
  std::optional<Split> best;
  double to_beat = kUnlimited;  // the time of `best`, or of a rival from another space
  double lower_bound = 0;

  void offer(Split split);
  bool settled(double tolerance = kTolerance) const { return to_beat <= lower_bound * (1 + tolerance); }
};

// The end of a time budget, for loops too tight to read the clock in each turn.
class Deadline {
 public:
  explicit Deadline(Clock::time_point end) : end_(end) {}

  // An earlier deadline, after this share of the remaining time.
  Deadline after_share(double share) const;

  bool passed() const { return Clock::now() >= end_; }
  bool passed_lately() { return seen_ = seen_ || (++calls_ % kCallsPerLook == 0 && passed()); }

 private:
  static constexpr std::uint32_t kCallsPerLook = 256;

  Clock::time_point end_;
  std::uint32_t calls_ = 0;
  bool seen_ = false;
};

}  // namespace sluice::planning
