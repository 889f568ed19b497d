#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice::kubernetes {

inline constexpr int kHttpPort = 8000;
inline constexpr int kGrpcPort = 8001;
inline constexpr int kUser = 65532;

// One `sluice serve` of the bundle in /bundle.
struct Pod {
  std::string name;  // of its Deployment, its Service and its image's target
  bool is_entrance = false;
  std::vector<std::string> arguments;
  std::string image;
  std::size_t cpus = 1;
  std::size_t gpus = 0;
  std::uint64_t memory_bytes = std::uint64_t{2} << 30U;  // room for the default max_bytes_in_flight
};

// A Deployment and a Service for each, and a policy that lets only the entrance reach the stages.
std::string format_manifests(const std::string& name, const std::vector<Pod>& pods);

}  // namespace sluice::kubernetes
