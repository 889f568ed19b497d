#include "platform/device.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "platform/machine.h"

namespace sluice {
namespace {

Device::Address parse_address(std::string_view whole, bool tls) {
  constexpr std::size_t kLongest = 512;
  std::string_view text = whole.substr(tls ? 5 : 4);
  if (!take_prefix(text, "://")) text = {};
  const std::size_t slash = std::min(text.find('/'), text.size());
  const std::string authority = lower_case(text.substr(0, slash));
  const std::string_view model = text.substr(std::min(slash + 1, text.size()));
  const std::size_t colon = std::min(authority.rfind(':'), authority.size());
  const std::string host = authority.substr(0, colon);
  const auto port = parse_number<std::uint16_t>(authority.substr(std::min(colon + 1, authority.size())));
  const bool is_ipv6 = host.size() > 2 && host.starts_with('[') &&
                       host.find_first_not_of("0123456789abcdef:.", 1) == host.size() - 1 &&
                       host.ends_with(']');
  const bool is_name =
      !host.empty() && host.find_first_not_of("0123456789abcdefghijklmnopqrstuvwxyz.-_") == std::string::npos;
  if (text.size() > kLongest || port.value_or(0) == 0 || (!is_ipv6 && !is_name) ||
      printable(model) != model || model.find('/') != std::string_view::npos)
    fail("{} is not an address; write grpc://HOST:PORT or grpc://HOST:PORT/MODEL, with grpcs for TLS",
         quote(whole));
  return {fmt::format("{}:{}", host, port.value_or(0)), std::string(model), tls};
}

}  // namespace

Device::Device(std::vector<int> cpus) : cpus_(std::move(cpus)) {
  std::ranges::sort(cpus_);
  cpus_.erase(std::ranges::unique(cpus_).begin(), cpus_.end());
}

Device Device::gpu(Kind kind, int index) {
  Device device;
  device.kind_ = kind;
  device.index_ = index;
  return device;
}

Device Device::parse(std::string_view text) {
  const std::string name = lower_case(trim(text));
  if (name == "cpu") return {};
  const std::size_t colon = std::min(name.find(':'), name.size());
  const std::string_view kind = std::string_view(name).substr(0, colon);
  const std::string_view numbers = std::string_view(name).substr(std::min(colon + 1, name.size()));
  if (kind == "grpc" || kind == "grpcs") {
    Device device;
    device.kind_ = Kind::kRemote;
    device.address_ = parse_address(trim(text), kind == "grpcs");
    return device;
  }
  if (kind == "openvino") {
    Device device;
    device.kind_ = Kind::kOpenVino;
    device.openvino_name_ =
        boost::algorithm::to_upper_copy(std::string(trim(numbers)), std::locale::classic());
    if (numbers.empty() ||
        trim(numbers).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.") != std::string::npos)
      fail("{} is not a device; write openvino:GPU or another that `sluice devices` lists", quote(text));
    return device;
  }
  for (const Kind gpu_kind : kGpuKinds) {
    if (kind != name_of(gpu_kind)) continue;
    const int index = parse_number<int>(trim(numbers)).value_or(-1);
    if (index < 0) fail("{} is not a device; name one GPU at a time, as in {}:0", quote(text), kind);
    return gpu(gpu_kind, index);
  }
  auto cpus = kind == "cpu" ? parse_number_list(numbers) : std::nullopt;
  if (!cpus)
    fail(
        "{} is not a device; write cpu, cpu:0, \"cpu:0-3,8\", cuda:0, opencl:0, openvino:GPU or "
        "grpc://HOST:PORT",
        quote(text));
  return Device(std::move(*cpus));
}

std::string_view name_of(Device::Kind kind) {
  constexpr std::array<std::string_view, 5> kKinds{"cpu", "cuda", "opencl", "grpc", "openvino"};
  return kKinds.at(static_cast<std::size_t>(kind));
}

std::string_view name_of(LinkChoice choice) {
  constexpr std::array<std::string_view, 3> kChoices{"auto", "peer", "nccl"};
  return kChoices.at(static_cast<std::size_t>(choice));
}

LinkChoice parse_link_choice(std::string_view text) {
  for (const LinkChoice choice : {LinkChoice::kAuto, LinkChoice::kPeer, LinkChoice::kNccl}) {
    if (lower_case(trim(text)) == name_of(choice)) return choice;
  }
  fail("{} is not a kind of link; write auto, peer or nccl", quote(text));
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
  if (is_remote())
    return fmt::format("grpc{}://{}{}{}", address_.tls ? "s" : "", address_.host_and_port,
                       address_.model.empty() ? "" : "/", address_.model);
  if (is_openvino()) return "openvino:" + openvino_name_;
  if (is_gpu()) return fmt::format("{}:{}", name_of(kind_), index_);
  return cpus_.empty() ? "cpu" : "cpu:" + format_cpu_list(cpus_);
}

std::vector<int> Device::cpus() const {
  return is_cpu() && cpus_.empty() ? usable_cpus() : cpus_;
}

bool Device::cpus_allowed() const {
  return std::ranges::includes(allowed_cpus(), cpus_);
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

std::vector<std::string> device_names(const std::vector<Device>& devices) {
  std::vector<std::string> names;
  for (const Device& device : devices) names.push_back(device.name());
  return names;
}

std::string format_devices(const std::vector<Device>& devices) {
  std::string names;
  for (const Device& device : devices) names += (names.empty() ? "" : " ") + device.name();
  return names;
}

}  // namespace sluice
