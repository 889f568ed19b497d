#pragma once

#include "partitioner/search/problem.h"

namespace sluice::planning {

// Any blocks on any seats, with the sums kept as they come and go. Only tensors between
// seated blocks count, so seating one more never lowers a time.
class Seating {
 public:
  static constexpr std::uint32_t kNowhere = std::numeric_limits<std::uint32_t>::max();

  struct Seat {
    std::size_t mode = 0;
    std::size_t replicas = 1;
    double time = 0;  // on one replica
    double weight_bytes = 0;

    double load() const { return time / static_cast<double>(replicas); }
  };

  explicit Seating(const Problem& problem);

  // Only while there are devices for it.
  bool can_open(std::size_t mode) const;
  void open(std::size_t mode, std::size_t replicas = 1);
  void close_last();

  bool fits(Block block, std::uint32_t seat) const;
  void add(Block block, std::uint32_t seat);
  void remove(Block block);

  const std::vector<Seat>& seats() const { return seats_; }
  std::uint32_t seat_of(Block block) const { return seat_of_[block]; }
  double time() const;
  double latency() const;

  // Whether the devices suffice to keep every seat below this time, with more replicas if those are allowed.
  bool can_beat(double time) const;

  // Every block must have a seat. The devices of empty seats, and unused ones, go to the slowest seats.
  Split split() const;

 private:
  struct Touch {
    std::uint32_t seat;
    std::uint32_t blocks;
  };

  void charge(std::uint32_t seat, std::uint32_t net, double sign);

  const Problem& problem_;
  DeviceCounts spare_;
  std::vector<Seat> seats_;
  std::vector<std::uint32_t> seat_of_;
  std::vector<std::vector<Touch>> touches_;  // by net
};

}  // namespace sluice::planning
