#include "gpu/stage/devices.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/quantities.h"
#include "platform/machine.h"

namespace sluice {
namespace {

gpu::Api api_of(Device::Kind kind) {
  return kind == Device::Kind::kCuda ? gpu::Api::kCuda : gpu::Api::kOpenCl;
}

std::chrono::milliseconds nccl_timeout() {
  constexpr const char* kVariable = "SLUICE_NCCL_TIMEOUT";
  const std::string_view text = environment_variable(kVariable);
  if (text.empty()) return std::chrono::seconds(30);
  return std::chrono::ceil<std::chrono::milliseconds>(
      with_context(kVariable, [&] { return parse_time_limit(text); }));
}

}  // namespace

void require_device(const Device& device) {
  if (device.is_gpu()) info_of(device);
  if (!device.cpus_allowed())
    fail("device {} is not available: this process may use cpu:{}", device.name(),
         format_cpu_list(allowed_cpus()));
}

const gpu::DeviceInfo& info_of(const Device& device) {
  try {
    return gpu::info_of(api_of(device.kind()), device.index());
  } catch (const std::runtime_error& error) {
    fail("device {} is not available: {}", device.name(), error.what());
  }
}

std::shared_ptr<gpu::Gpu> open_gpu(const Device& device) {
  return with_context("cannot open " + device.name(),
                      [&] { return gpu::Gpu::open(api_of(device.kind()), device.index()); });
}

std::uint64_t free_bytes_of(const Device& device) {
  const auto opened = open_gpu(device);
  return with_context(device.name(), [&] { return opened->context().free_bytes(); });
}

std::string describe_gpu(const Device& device) {
  const gpu::DeviceInfo& info = info_of(device);
  const std::uint64_t used = info.memory_bytes - std::min(info.memory_bytes, free_bytes_of(device));
  return fmt::format("{}, {} bytes, {}/10 used", info.name, info.memory_bytes,
                     10 * used / std::max<std::uint64_t>(info.memory_bytes, 1));
}

std::vector<Device> list_gpus(Device::Kind kind) {
  const std::size_t count = with_context(fmt::format("there is no {} device", name_of(kind)), [&] {
    gpu::info_of(api_of(kind), 0);
    return gpu::driver_of(api_of(kind)).devices().size();
  });
  std::vector<Device> devices;
  while (devices.size() < count) devices.push_back(Device::gpu(kind, static_cast<int>(devices.size())));
  return devices;
}

gpu::ProvenLink link_gpus(const Device& from, const Device& to, LinkChoice choice) {
  std::optional<gpu::LinkKind> kind;
  if (choice != LinkChoice::kAuto)
    kind = choice == LinkChoice::kPeer ? gpu::LinkKind::kPeer : gpu::LinkKind::kNccl;
  try {
    return gpu::open_link(open_gpu(from), open_gpu(to), kind, nccl_timeout());
  } catch (const std::runtime_error& error) {
    throw as_error(error);
  }
}

}  // namespace sluice
