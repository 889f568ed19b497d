#pragma once

#include <cstdint>
#include <string>
#include <vector>

// The text of an export's files. Names are DNS labels, which need no escapes.
namespace sluice::kubernetes {

inline constexpr int kGrpcPort = 8001;
inline constexpr int kUser = 65532;

// One `sluice serve` of the bundle in /bundle.
struct Pod {
  std::string name;       // of its Deployment and its Service
  std::string target;     // of its image, in the Dockerfile
  bool is_front = false;  // the daemon that clients talk to, which calls the stages' pods
  std::vector<std::string> arguments;
  std::string image;
  std::size_t cpus = 1;
  std::size_t gpus = 0;
  std::uint64_t memory_bytes = std::uint64_t{2} << 30U;
};

// The stages and the Secret of two versions have different names, so that both can run during a rollout.
struct Release {
  std::string model;
  std::string version;
  std::vector<Pod> pods;

  std::string manifests() const;
  std::string secret_script() const;
  std::string deploy_script() const;
};

}  // namespace sluice::kubernetes
