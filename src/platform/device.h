#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

// Where one replica of a stage runs: a set of CPUs, with one thread on each; one GPU; another host; or
// a device that OpenVINO drives.
class Device {
 public:
  enum class Kind : std::uint8_t { kCpu, kCuda, kOpenCl, kRemote, kOpenVino };

  // Where a server of the Open Inference Protocol has the model.
  struct Address {
    std::string host_and_port;
    std::string model;  // empty for the stage's name
    bool tls = false;

    bool operator==(const Address&) const = default;
  };

  Device() = default;  // "cpu": whichever cores the process may use when it runs
  explicit Device(std::vector<int> cpus);
  static Device gpu(Kind kind, int index);

  // Reads "cpu", "cpu:0", "cpu:0-3,8", "cuda:1", "opencl:0", "openvino:GPU" or "grpc[s]://HOST:PORT[/MODEL]".
  // Does not look at this machine.
  static Device parse(std::string_view text);

  std::string name() const;
  Kind kind() const { return kind_; }
  bool is_cpu() const { return kind_ == Kind::kCpu; }
  bool is_gpu() const { return kind_ == Kind::kCuda || kind_ == Kind::kOpenCl; }
  bool is_remote() const { return kind_ == Kind::kRemote; }
  bool is_openvino() const { return kind_ == Kind::kOpenVino; }
  const std::string& openvino_name() const { return openvino_name_; }
  int index() const { return index_; }  // of a GPU
  const Address& address() const { return address_; }

  // Linux CPU numbers, ascending. Other kinds have none.
  std::vector<int> cpus() const;
  bool cpus_allowed() const;

  bool operator==(const Device&) const = default;

 private:
  Kind kind_ = Kind::kCpu;
  std::vector<int> cpus_;
  int index_ = 0;
  Address address_;
  std::string openvino_name_;
};

inline constexpr std::array kGpuKinds{Device::Kind::kCuda, Device::Kind::kOpenCl};

std::string_view name_of(Device::Kind kind);  // "cpu", "cuda", "opencl", "grpc" or "openvino"

// How tensors go from one CUDA device to another.
enum class LinkChoice : std::uint8_t { kAuto, kPeer, kNccl };

std::string_view name_of(LinkChoice choice);
LinkChoice parse_link_choice(std::string_view text);

// The CPUs of all of the devices, ascending.
std::vector<int> cpus_of(const std::vector<Device>& devices);

// Reads "0-3,8". Nothing if that is no list, or a number is too high for a CPU.
std::optional<std::vector<int>> parse_number_list(std::string_view text);

std::vector<std::string> device_names(const std::vector<Device>& devices);
std::string format_cpu_list(const std::vector<int>& cpus);       // "0-3,8"
std::string format_devices(const std::vector<Device>& devices);  // "cpu:0 cpu:1"

}  // namespace sluice
