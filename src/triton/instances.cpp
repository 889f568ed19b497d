#include "triton/instances.h"

#include "gpu/stage/devices.h"
#include "platform/machine.h"

namespace sluice::triton {
namespace {

constexpr int kMostInstances = 1024;

std::vector<Device> gpus_of(const Instances& group) {
  std::vector<Device> present;
  try {
    present = list_gpus(Device::Kind::kCuda);
  } catch (const Error&) {
    return {};
  }
  if (group.gpus().empty()) return present;
  std::erase_if(present,
                [&](const Device& gpu) { return std::ranges::count(group.gpus(), gpu.index()) == 0; });
  return std::cmp_equal(present.size(), group.gpus().size()) ? present : std::vector<Device>();
}

// Equal shares of the cores. With more instances than cores, neighbours share one.
void add_core_shares(std::size_t count, std::vector<Device>& devices) {
  const std::vector<int>& cpus = usable_cpus();
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = i * cpus.size() / count;
    const auto share =
        std::span(cpus).subspan(first, std::max<std::size_t>(1, ((i + 1) * cpus.size() / count) - first));
    devices.push_back(count == 1 ? Device() : Device({share.begin(), share.end()}));
  }
}

}  // namespace

std::vector<Device> devices_for_instances(RepositoryModel& model) {
  std::vector<Device> devices;
  std::size_t on_cpus = 0;
  for (const Instances& group : model.config.instance_group()) {
    if (group.passive()) continue;
    const int count = std::max(1, group.count());
    if (count > kMostInstances || devices.size() + on_cpus > kMostInstances)
      fail("it has more than the limit of {} instances", kMostInstances);
    const bool may_use_gpus = group.kind() == Instances::KIND_GPU || group.kind() == Instances::KIND_AUTO;
    const std::vector<Device> gpus = may_use_gpus ? gpus_of(group) : std::vector<Device>();
    if (gpus.empty() && group.kind() == Instances::KIND_GPU) {
      model.dropped.emplace_back(
          "instance_group, whose GPUs this machine lacks, so Sluice chooses the devices");
      return {};
    }
    for (const Device& gpu : gpus) devices.insert(devices.end(), count, gpu);
    if (gpus.empty()) on_cpus += count;
  }
  add_core_shares(on_cpus, devices);
  return devices;
}

}  // namespace sluice::triton
