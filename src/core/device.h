#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

// Where one replica of a stage runs: a set of CPUs, with one thread on each, or one GPU.
class Device {
 public:
  enum class Kind : std::uint8_t { kCpu, kCuda, kOpenCl };

  Device() = default;  // "cpu": whichever cores the process may use when it runs
  explicit Device(std::vector<int> cpus);
  static Device gpu(Kind kind, int index);

  // Reads "cpu", "cpu:0", "cpu:0-3,8", "cuda:1" or "opencl:0". Does not look at this machine.
  static Device parse(std::string_view text);

  std::string name() const;
  Kind kind() const { return kind_; }
  bool is_cpu() const { return kind_ == Kind::kCpu; }
  bool is_gpu() const { return kind_ == Kind::kCuda || kind_ == Kind::kOpenCl; }
  int index() const { return index_; }  // of a GPU

  // Linux CPU numbers, ascending. A GPU has none.
  std::vector<int> cpus() const;
  bool cpus_allowed() const;

  bool operator==(const Device&) const = default;

 private:
  Kind kind_ = Kind::kCpu;
  std::vector<int> cpus_;
  int index_ = 0;
};

inline constexpr std::array kGpuKinds{Device::Kind::kCuda, Device::Kind::kOpenCl};

std::string_view name_of(Device::Kind kind);  // "cpu", "cuda" or "opencl"

// How tensors go from one CUDA device to another.
enum class LinkChoice : std::uint8_t { kAuto, kPeer, kNccl };

std::string_view name_of(LinkChoice choice);
LinkChoice parse_link_choice(std::string_view text);

// Of all of them, ascending.
std::vector<int> cpus_of(const std::vector<Device>& devices);

// Reads "0-3,8". Nothing if that is no list, or a number is too high for a CPU.
std::optional<std::vector<int>> parse_number_list(std::string_view text);

std::string format_cpu_list(const std::vector<int>& cpus);       // "0-3,8"
std::string format_devices(const std::vector<Device>& devices);  // "cpu:0 cpu:1"

}  // namespace sluice
