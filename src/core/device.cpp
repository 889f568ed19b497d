#include "core/device.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/machine.h"
#include "core/text.h"

namespace sluice {

Device::Device(std::vector<int> cpus) : cpus_(std::move(cpus)) {
  std::ranges::sort(cpus_);
  cpus_.erase(std::ranges::unique(cpus_).begin(), cpus_.end());
}

Device Device::parse(std::string_view text) {
  const std::string name = lower_case(trim(text));
  if (name == "cpu") return {};
  const std::string kind = name.substr(0, name.find(':'));
  if (kind == "cuda" || kind == "opencl" || kind == "grpc") {
    fail("device {} cannot be used: this version of Sluice runs stages on CPUs only", quote(text));
  }
  auto cpus = name.starts_with("cpu:") ? parse_number_list(std::string_view(name).substr(4)) : std::nullopt;
  if (!cpus) fail("{} is not a device; write cpu, cpu:0 or \"cpu:0-3,8\"", quote(text));
  return Device(std::move(*cpus));
}

std::optional<std::vector<int>> parse_number_list(std::string_view text) {
  std::vector<int> numbers;
  for (const std::string_view range : split(text, ',')) {
    const auto ends = split(range, '-');
    const int first = parse_number<int>(trim(ends.front())).value_or(-1);
    const int last = parse_number<int>(trim(ends.back())).value_or(-1);
    if (ends.size() > 2 || first < 0 || last < first || last >= kMaxCpus || numbers.size() > kMaxCpus)
      return std::nullopt;
    for (int number = first; number <= last; ++number) numbers.push_back(number);
  }
  return numbers;
}

std::string Device::name() const {
  return cpus_.empty() ? "cpu" : "cpu:" + format_cpu_list(cpus_);
}

std::vector<int> Device::cpus() const {
  return cpus_.empty() ? usable_cpus() : cpus_;
}

bool Device::available() const {
  return std::ranges::includes(allowed_cpus(), cpus_);
}

void Device::require_available() const {
  if (!available()) {
    fail("device {} is not available: this process may use cpu:{}", name(), format_cpu_list(allowed_cpus()));
  }
}

std::vector<int> cpus_of(const std::vector<Device>& devices) {
  std::set<int> all;
  for (const Device& device : devices) std::ranges::copy(device.cpus(), std::inserter(all, all.end()));
  return {all.begin(), all.end()};
}

std::string format_cpu_list(const std::vector<int>& cpus) {
  std::string list;
  for (std::size_t first = 0; first < cpus.size();) {
    std::size_t last = first;
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    list += fmt::format("{}{}", first > 0 ? "," : "", cpus[first]);
    if (last > first) list += fmt::format("-{}", cpus[last]);
    first = last + 1;
  }
  return list;
}

std::string format_devices(const std::vector<Device>& devices) {
  std::string names;
  for (const Device& device : devices) names += (names.empty() ? "" : " ") + device.name();
  return names;
}

}  // namespace sluice
