#pragma once

#include "partitioner/search/problem.h"

namespace sluice::planning {

// A Split under construction, whose sums are updated as blocks are added and removed. Only tensors between
// placed blocks count, so placing one more never lowers a time.
class PartialSplit {
 public:
  static constexpr std::uint32_t kNowhere = std::numeric_limits<std::uint32_t>::max();

  struct OpenGroup {
    std::size_t mode = 0;
    std::size_t replicas = 1;
    double time = 0;  // on one replica
    double weight_bytes = 0;

    double load() const { return time / static_cast<double>(replicas); }
  };

  explicit PartialSplit(const Problem& problem);

  // A replica group may be opened only while there are spare devices for its mode.
  bool can_open(std::size_t mode) const;
  void open(std::size_t mode, std::size_t replicas = 1);
  void close_last();

  bool fits(Block block, std::uint32_t group) const;
  void add(Block block, std::uint32_t group);
  void remove(Block block);

  const std::vector<OpenGroup>& groups() const { return groups_; }
  std::uint32_t group_of(Block block) const { return group_of_[block]; }
  double time() const;
  double latency() const;

  // Whether the devices suffice to keep every group below this time, with more replicas if those are allowed.
  bool can_beat(double time) const;

  // Requires every block to be placed. Unused devices, and those of empty groups, go to the slowest groups.
  Split split() const;

 private:
  struct Touch {
    std::uint32_t group;
    std::uint32_t blocks;
  };

  void charge(std::uint32_t group, std::uint32_t net, double sign);

  const Problem& problem_;
  DeviceCounts spare_;
  std::vector<OpenGroup> groups_;
  std::vector<std::uint32_t> group_of_;
  std::vector<std::vector<Touch>> touches_;  // by net
};

}  // namespace sluice::planning
