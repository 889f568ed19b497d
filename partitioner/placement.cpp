#include "partitioner/placement.h"

#include <algorithm>
#include <set>

namespace sluice {

std::vector<Device> single_cores(const std::vector<Device>& devices) {
  std::vector<Device> cores;
  std::set<int> seen;
  for (const Device& device : devices.empty() ? std::vector<Device>(1) : devices) {
    for (const int cpu : device.cpus()) {
      if (seen.insert(cpu).second) cores.emplace_back(std::vector{cpu});
    }
  }
  return cores;
}

std::vector<Seat> deal_seats(const std::vector<Device>& devices, std::size_t stage_count) {
  const std::vector<Device> units = devices.size() >= stage_count ? devices : single_cores(devices);
  std::vector<Seat> seats(stage_count);
  if (units.size() >= stage_count) {
    for (std::size_t unit = 0; unit < units.size(); ++unit) {
      Seat& seat = seats[unit * stage_count / units.size()];
      seat.replicas.push_back(units[unit]);
      seat.cores += static_cast<double>(units[unit].cpus().size());
    }
    return seats;
  }
  const auto unit_of = [&](std::size_t stage) { return stage * units.size() / stage_count; };
  std::vector<double> sharers(units.size());
  for (std::size_t stage = 0; stage < stage_count; ++stage) ++sharers[unit_of(stage)];
  for (std::size_t stage = 0; stage < stage_count; ++stage) {
    seats[stage] = {{units[unit_of(stage)]}, 1 / sharers[unit_of(stage)]};
  }
  return seats;
}

void place_all(Pipeline& pipeline, const std::vector<Device>& devices) {
  const std::vector<Seat> seats = deal_seats(devices, pipeline.stages.size());
  for (std::size_t i = 0; i < seats.size(); ++i) pipeline.stages[i].devices = seats[i].replicas;
}

void place_the_rest(Pipeline& pipeline, const std::vector<Device>& devices) {
  std::vector<Stage*> unplaced;
  std::vector<Device> free = single_cores(devices);
  for (Stage& stage : pipeline.stages) {
    if (stage.devices.empty()) {
      unplaced.push_back(&stage);
    } else {
      for (const Device& core : single_cores(stage.devices)) std::erase(free, core);
    }
  }
  if (unplaced.empty()) return;
  const std::vector<Seat> seats = deal_seats(free.empty() ? single_cores(devices) : free, unplaced.size());
  for (std::size_t i = 0; i < seats.size(); ++i) unplaced[i]->devices = seats[i].replicas;
}

}  // namespace sluice
