#include "partitioner/assignment.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/log.h"
#include "engines/registry.h"
#include "gpu/stage/devices.h"

namespace sluice {
namespace {

std::vector<Device> single_cores_and_gpus(const std::vector<Device>& devices) {
  std::vector<Device> units;
  std::set<int> seen;
  for (const Device& device : devices.empty() ? std::vector<Device>(1) : devices) {
    if (!device.is_cpu()) units.push_back(device);
    for (const int cpu : device.cpus()) {
      if (seen.insert(cpu).second) units.emplace_back(std::vector{cpu});
    }
  }
  return units;
}

bool is_taken(const Pipeline& pipeline, const Device& device) {
  return std::ranges::any_of(
      pipeline.stages, [&](const Stage& stage) { return std::ranges::count(stage.devices, device) > 0; });
}

// Stages that have the same devices to choose from share them out.
template <typename Choices>
void assign_choices(Pipeline& pipeline, const Choices& choices_for) {
  std::map<std::string, std::pair<std::vector<Device>, std::vector<Stage*>>> groups;
  for (Stage& stage : pipeline.stages) {
    if (!stage.devices.empty()) continue;
    const std::vector<Device> choices =
        with_context(stage.where.text(), [&] { return choices_for(*stage.model); });
    if (choices.empty()) continue;
    auto& [devices, stages] = groups[format_devices(choices)];
    devices = choices;
    stages.push_back(&stage);
  }
  for (const auto& [names, group] : groups) {
    const auto shares = share_devices(group.first, group.second.size());
    for (std::size_t i = 0; i < shares.size(); ++i) group.second[i]->devices = shares[i];
  }
}

}  // namespace

std::vector<Device> single_cores(const std::vector<Device>& devices) {
  std::vector<Device> cores = single_cores_and_gpus(devices);
  std::erase_if(cores, std::not_fn(&Device::is_cpu));
  return cores;
}

Device first_core(const std::vector<Device>& devices) {
  const std::vector<Device> cores = single_cores(devices);
  return cores.empty() ? single_cores({}).front() : cores.front();
}

std::vector<Device> gpus_among(const std::vector<Device>& devices) {
  std::vector<Device> gpus;
  std::ranges::copy_if(devices, std::back_inserter(gpus), &Device::is_gpu);
  return gpus;
}

std::vector<Device> hosts_among(const std::vector<Device>& devices) {
  std::vector<Device> hosts;
  std::ranges::copy_if(devices, std::back_inserter(hosts), &Device::is_remote);
  return hosts;
}

std::vector<Device> gpus_for(const Model& model) {
  const auto* kind =
      std::ranges::find_if(kGpuKinds, [&](Device::Kind each) { return !why_unsupported(model, each); });
  if (kind == kGpuKinds.end()) return {};
  std::vector<Device> gpus;
  try {
    gpus = list_gpus(*kind);
  } catch (const Error& error) {
    if (needs_gpu(model)) fail("it was compiled for {}, but {}", name_of(*kind), error.what());
    log::info("planning without GPUs: {}", error.what());
  }
  const auto is_cpu = [](const Device& gpu) { return info_of(gpu).is_cpu; };
  if (!needs_gpu(model) || !std::ranges::all_of(gpus, is_cpu)) std::erase_if(gpus, is_cpu);
  return gpus;
}

std::vector<Device> gpus_for(const Pipeline& pipeline, const std::vector<Device>& devices) {
  std::vector<Device> gpus = gpus_among(devices);
  for (const Stage& stage : pipeline.stages) {
    if (!devices.empty() || !stage.devices.empty()) continue;
    for (const Device& gpu : with_context(stage.where.text(), [&] { return gpus_for(*stage.model); })) {
      if (std::ranges::count(gpus, gpu) == 0 && !is_taken(pipeline, gpu)) gpus.push_back(gpu);
    }
  }
  return gpus;
}

bool needs_a_gpu(const Pipeline& pipeline) {
  return std::ranges::any_of(pipeline.stages, [](const Stage& stage) { return needs_gpu(*stage.model); });
}

std::vector<std::vector<Device>> share_devices(const std::vector<Device>& devices, std::size_t stage_count) {
  const std::vector<Device> units = devices.size() >= stage_count ? devices : single_cores_and_gpus(devices);
  std::vector<std::vector<Device>> shares(stage_count);
  if (units.size() >= stage_count) {
    for (std::size_t unit = 0; unit < units.size(); ++unit)
      shares[unit * stage_count / units.size()].push_back(units[unit]);
  } else {
    for (std::size_t stage = 0; stage < stage_count; ++stage)
      shares[stage] = {units[stage * units.size() / stage_count]};
  }
  return shares;
}

Pipeline assign_devices(Pipeline pipeline, const std::vector<Device>& devices) {
  if (devices.size() != pipeline.stages.size()) return assign_by_kind(std::move(pipeline), devices);
  for (std::size_t i = 0; i < devices.size(); ++i) pipeline.stages[i].devices = {devices[i]};
  return pipeline;
}

Pipeline assign_by_kind(Pipeline pipeline, const std::vector<Device>& devices) {
  for (Stage& stage : pipeline.stages) stage.devices.clear();
  if (devices.empty()) assign_gpus_to_unplaced(pipeline);
  const bool gpus_are_needed = !gpus_among(devices).empty() && needs_a_gpu(pipeline);
  assign_choices(pipeline, [&](const Model& model) {
    if (devices.empty()) return single_cores({});
    std::vector<Device> suited;
    std::ranges::copy_if(devices, std::back_inserter(suited),
                         [&](const Device& device) { return runs_on(model, device); });
    if (gpus_are_needed && std::ranges::any_of(suited, &Device::is_cpu))
      std::erase_if(suited, std::mem_fn(&Device::is_gpu));
    return suited.empty() ? devices : suited;  // launch() reports why none suits
  });
  return pipeline;
}

std::vector<Device> free_cores(const Pipeline& pipeline, const std::vector<Device>& devices) {
  std::vector<Device> free = single_cores(devices);
  for (const Stage& stage : pipeline.stages) {
    for (const int cpu : cpus_of(stage.devices)) std::erase(free, Device({cpu}));
  }
  return free.empty() ? single_cores(devices) : free;
}

void assign_gpus_to_unplaced(Pipeline& pipeline) {
  assign_choices(pipeline, [&](const Model& model) {
    const std::vector<Device> all = needs_gpu(model) ? gpus_for(model) : std::vector<Device>();
    std::vector<Device> free = all;
    std::erase_if(free, [&](const Device& gpu) { return is_taken(pipeline, gpu); });
    return free.empty() ? all : free;
  });
}

void assign_unplaced(Pipeline& pipeline, const std::vector<Device>& devices) {
  assign_gpus_to_unplaced(pipeline);
  std::vector<Device> cores = free_cores(pipeline, devices);
  assign_choices(pipeline, [&](const Model& /*any*/) { return cores; });
}

Pipeline without_cores(Pipeline pipeline) {
  for (Stage& stage : pipeline.stages) std::erase_if(stage.devices, std::mem_fn(&Device::is_cpu));
  return pipeline;
}

}  // namespace sluice
