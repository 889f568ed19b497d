#include "partitioner/memory_limits.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/quantities.h"
#include "base/text.h"

namespace sluice {
namespace {

bool names_no_device(std::string_view name) {
  return name.empty() || name == "cpu" || name == "cuda" || name == "opencl" || name == "grpc";
}

}  // namespace

void MemoryLimits::set(std::string_view device, std::uint64_t bytes) {
  const std::string kind = lower_case(trim(device));
  const std::string name = names_no_device(kind) ? kind : Device::parse(device).name();
  if (!sizes.emplace(name, bytes).second)
    fail("the memory of {} is given twice; remove one", name.empty() ? "every device" : name);
}

void MemoryLimits::set(std::string_view setting) {
  const std::size_t equals = setting.rfind('=');
  set(equals == std::string_view::npos ? "" : setting.substr(0, equals),
      parse_size(setting.substr(equals + 1)));
}

std::optional<std::uint64_t> MemoryLimits::of(const Device& device) const {
  for (const std::string& name : {device.name(), std::string(name_of(device.kind())), std::string()}) {
    if (const auto found = sizes.find(name); found != sizes.end()) return found->second;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> MemoryLimits::largest() const {
  return empty() ? std::nullopt : std::optional(std::ranges::max(sizes | std::views::values));
}

std::vector<Device> MemoryLimits::named() const {
  std::vector<Device> devices;
  for (const auto& [name, bytes] : sizes) {
    if (!names_no_device(name)) devices.push_back(Device::parse(name));
  }
  return devices;
}

}  // namespace sluice
