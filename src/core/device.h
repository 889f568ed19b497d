#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

// Where one replica of a stage runs: a set of CPUs, with one thread on each.
class Device {
 public:
  Device() = default;  // "cpu": whichever cores the process may use when it runs
  explicit Device(std::vector<int> cpus);

  // Reads "cpu", "cpu:0" or "cpu:0-3,8". Does not look at this machine.
  static Device parse(std::string_view text);

  std::string name() const;

  // Linux CPU numbers, ascending.
  std::vector<int> cpus() const;

  bool available() const;
  void require_available() const;

  bool operator==(const Device&) const = default;

 private:
  std::vector<int> cpus_;
};

// Of all of them, ascending.
std::vector<int> cpus_of(const std::vector<Device>& devices);

// Reads "0-3,8". Nothing if that is no list, or a number is too high for a CPU.
std::optional<std::vector<int>> parse_number_list(std::string_view text);

std::string format_cpu_list(const std::vector<int>& cpus);       // "0-3,8"
std::string format_devices(const std::vector<Device>& devices);  // "cpu:0 cpu:1"

}  // namespace sluice
