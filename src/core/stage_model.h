#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "core/device.h"
#include "core/executor.h"
#include "core/precision.h"
#include "core/signature.h"

namespace sluice {

// A stage on disk. A lone model file is a `lib` with neither `json` nor `params`.
struct StageFiles {
  std::filesystem::path lib;
  std::filesystem::path json;
  std::filesystem::path params;
};

struct ExecutorRequest {
  std::vector<std::size_t> inputs;  // which of the signature's inputs are fed, in order
  std::vector<Device> devices;      // one replica on each
  bool cores_shared = false;        // other stages use these cores too, so threads must not spin
  Precision precision = Precision::kFp32;
};

struct KernelTime {
  std::string name;
  std::string op;
  double seconds = 0;
};

// A stage's code and weights, read but not yet running. Each engine has its own kind. Immutable.
class StageModel {
 public:
  virtual ~StageModel() = default;

  virtual const Signature& signature() const = 0;
  virtual std::uint64_t weight_bytes() const = 0;
  virtual std::size_t node_count() const = 0;

  // Why it cannot run on devices of this kind, and what to do. Nothing if it can.
  virtual std::optional<std::string> obstacle_to(Device::Kind kind) const = 0;

  bool runs_on(const Device& device) const { return device.is_remote() || !obstacle_to(device.kind()); }
  bool needs_gpu() const { return !runs_on(Device()); }
  void require_runs_on(const Device& device) const {
    if (const auto obstacle = device.is_remote() ? std::nullopt : obstacle_to(device.kind()))
      fail("it cannot run on {}: {}", device.name(), *obstacle);
  }

  // How many kernels of each kind it would run on this machine, after the engine's optimisations.
  virtual std::map<std::string, std::size_t> count_kernels() const = 0;

  // Runs it for about a second, and gives the typical time of each of those kernels. The inputs are in the
  // signature's order.
  virtual std::vector<KernelTime> time_kernels(const std::vector<Tensor>& inputs,
                                               const Device& device) const = 0;

  // A value to measure with, for an input that is opaque or trusted.
  virtual Tensor example_input(std::size_t index) const = 0;

  // The weights that can be replaced.
  virtual std::vector<TensorSpec> weight_specs() const = 0;

  // The same stage with copies of these in place of some of its weights. Each must fit its spec.
  virtual std::shared_ptr<const StageModel> with_weights(const std::vector<NamedTensor>& weights) const = 0;

  // A copy that reads none of the files that this came from, so that they may be overwritten. Null if this is
  // one.
  virtual std::shared_ptr<const StageModel> detached() const { return nullptr; }

  virtual bool has_files() const { return true; }  // one that is only on a server has none

  // The engine's own model, read now, if this one only describes it and will keep it. Otherwise null.
  virtual std::shared_ptr<const StageModel> loaded() const { return nullptr; }

  // It must run on all of the devices, which are this host's. The replicas on CPUs share one copy of the
  // weights, and all may outlive this object.
  virtual std::vector<std::unique_ptr<Executor>> make_executors(const ExecutorRequest& request) const = 0;

  // Writes a portable copy into an empty folder, and returns the names of its files.
  virtual StageFiles save(const std::filesystem::path& folder) const = 0;
};

}  // namespace sluice
