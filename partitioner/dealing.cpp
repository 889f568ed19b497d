#include "partitioner/dealing.h"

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

std::vector<std::vector<Device>> deal_devices(const std::vector<Device>& devices, std::size_t stage_count) {
  const std::vector<Device> units = devices.size() >= stage_count ? devices : single_cores(devices);
  std::vector<std::vector<Device>> hands(stage_count);
  if (units.size() >= stage_count) {
    for (std::size_t unit = 0; unit < units.size(); ++unit)
      hands[unit * stage_count / units.size()].push_back(units[unit]);
  } else {
    for (std::size_t stage = 0; stage < stage_count; ++stage)
      hands[stage] = {units[stage * units.size() / stage_count]};
  }
  return hands;
}

Pipeline dealt(Pipeline pipeline, const std::vector<Device>& devices) {
  const auto hands = deal_devices(devices, pipeline.stages.size());
  for (std::size_t i = 0; i < hands.size(); ++i) pipeline.stages[i].devices = hands[i];
  return pipeline;
}

std::vector<Device> cores_for_the_rest(const Pipeline& pipeline, const std::vector<Device>& devices) {
  std::vector<Device> free = single_cores(devices);
  for (const Stage& stage : pipeline.stages) {
    for (const int cpu : cpus_of(stage.devices)) std::erase(free, Device({cpu}));
  }
  return free.empty() ? single_cores(devices) : free;
}

void deal_to_the_rest(Pipeline& pipeline, const std::vector<Device>& devices) {
  std::vector<Stage*> unplaced;
  for (Stage& stage : pipeline.stages) {
    if (stage.devices.empty()) unplaced.push_back(&stage);
  }
  if (unplaced.empty()) return;
  const auto hands = deal_devices(cores_for_the_rest(pipeline, devices), unplaced.size());
  for (std::size_t i = 0; i < hands.size(); ++i) unplaced[i]->devices = hands[i];
}

}  // namespace sluice
