#include "partitioner/search/seating.h"

#include <algorithm>
#include <cmath>

namespace sluice::planning {

Seating::Seating(const Problem& problem)
    : problem_(problem),
      spare_(problem.devices),
      seat_of_(problem.blocks.size(), kNowhere),
      touches_(problem.blocks.nets.size()) {}

bool Seating::can_open(std::size_t mode) const {
  return spare_[problem_.modes[mode].pool()] >= problem_.modes[mode].width;
}

void Seating::open(std::size_t mode, std::size_t replicas) {
  spare_[problem_.modes[mode].pool()] -= static_cast<std::uint16_t>(replicas * problem_.modes[mode].width);
  seats_.push_back({mode, replicas});
}

void Seating::close_last() {
  const Mode& mode = problem_.modes[seats_.back().mode];
  spare_[mode.pool()] += static_cast<std::uint16_t>(seats_.back().replicas * mode.width);
  seats_.pop_back();
}

bool Seating::fits(Block block, std::uint32_t seat) const {
  const std::size_t mode = seats_[seat].mode;
  return problem_.time(block, mode) != kUnlimited &&
         seats_[seat].weight_bytes + problem_.weight_bytes[block] <= problem_.modes[mode].memory;
}

void Seating::charge(std::uint32_t seat, std::uint32_t net, double sign) {
  seats_[seat].time += sign * problem_.modes[seats_[seat].mode].time_of(problem_.blocks.nets[net].bytes, 1);
}

void Seating::add(Block block, std::uint32_t seat) {
  seat_of_[block] = seat;
  seats_[seat].time += problem_.time(block, seats_[seat].mode);
  seats_[seat].weight_bytes += problem_.weight_bytes[block];
  for (const std::uint32_t net : problem_.blocks.nets_of[block]) {
    std::vector<Touch>& touches = touches_[net];
    if (const auto own = std::ranges::find(touches, seat, &Touch::seat); own != touches.end()) {
      ++own->blocks;
      continue;
    }
    if (touches.size() == 1) charge(touches.front().seat, net, 1);
    if (!touches.empty()) charge(seat, net, 1);
    touches.push_back({seat, 1});
  }
}

void Seating::remove(Block block) {
  const std::uint32_t seat = std::exchange(seat_of_[block], kNowhere);
  seats_[seat].time -= problem_.time(block, seats_[seat].mode);
  seats_[seat].weight_bytes -= problem_.weight_bytes[block];
  for (const std::uint32_t net : problem_.blocks.nets_of[block]) {
    std::vector<Touch>& touches = touches_[net];
    const auto own = std::ranges::find(touches, seat, &Touch::seat);
    if (--own->blocks > 0) continue;
    *own = touches.back();
    touches.pop_back();
    if (!touches.empty()) charge(seat, net, -1);
    if (touches.size() == 1) charge(touches.front().seat, net, -1);
  }
}

double Seating::time() const {
  return std::ranges::max(seats_, {}, &Seat::load).load();
}

bool Seating::can_beat(double time) const {
  if (!problem_.limits.replicas) return this->time() < time;
  std::array<double, kMostPools> needed{};
  return std::ranges::all_of(seats_, [&](const Seat& seat) {
    const Mode& mode = problem_.modes[seat.mode];
    needed[mode.pool()] +=
        (std::floor(std::max(0.0, seat.time) / time) + 1) * static_cast<double>(mode.width);
    return needed[mode.pool()] <= problem_.devices[mode.pool()];
  });
}

double Seating::latency() const {
  double sum = 0;
  for (const Seat& seat : seats_) sum += seat.time;
  return problem_.batch * sum;
}

Split Seating::split() const {
  Split split;
  std::vector<std::uint32_t> number(seats_.size(), kNowhere);
  for (const std::uint32_t seat : seat_of_) {
    if (number[seat] == kNowhere) {
      number[seat] = static_cast<std::uint32_t>(split.seats.size());
      split.seats.push_back({seats_[seat].mode, 1, seats_[seat].time});
    }
    split.seat_of.push_back(number[seat]);
  }
  use_spare_devices(problem_, split);
  return split;
}

}  // namespace sluice::planning
