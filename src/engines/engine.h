#pragma once

#include <map>

#include "base/json.h"
#include "engines/cutter.h"
#include "formats/format.h"
#include "scheduler/executor.h"

namespace sluice {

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

// What computes the models of one format. Each has one object, which the registry lists. Thread-safe.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;
  virtual const Format& format() const = 0;

  // Why the model cannot run on devices of this kind, and what to do. Nothing if it can.
  virtual std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind) const = 0;

  // The devices are this host's, and the model runs on all of them. The replicas on CPUs share one copy of
  // the weights, and all may outlive the model.
  virtual std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                                const ExecutorRequest& request) const = 0;

  // The library that the engine loads, with at least its `version`. Null if the engine is part of Sluice.
  virtual Json describe_library() const { return {}; }
  virtual std::string version() const { return {}; }

  // What a host must have for it, apart from Sluice.
  virtual std::string_view needs_installed() const { return {}; }

  // Reads a file that only the engine can decode, as a model of its format. Null for any other file.
  virtual ModelPtr read_own_file(const StageFiles& /*files*/, Snapshot& /*snapshot*/) const {
    return nullptr;
  }

  // Fills in what a model that was just read leaves to its engine, such as types that are not declared.
  virtual ModelPtr complete(ModelPtr model) const { return model; }

  // Throws if a model from a user's files would crash here whatever its inputs.
  virtual void verify(const Model& /*model*/) const {}

  // Rewrites its own stages of a placed pipeline for this machine. The result is for running, never for
  // saving.
  virtual Pipeline compile(Pipeline pipeline) const { return pipeline; }

  // A rough bound on one run on one core, for a tiny model that no input can make crash, stall or grow.
  virtual std::optional<Clock::duration> worst_case_time(const Model& /*model*/) const {
    return std::nullopt;
  }

  // Whether a trial shows that kernels use the values of this integer input as addresses without a check.
  virtual bool trusts_input(const Model& /*model*/, std::size_t /*input*/) const { return false; }

  // A value to measure with, for an input that is opaque or trusted.
  virtual Tensor example_input(const Model& model, std::size_t input) const {
    return example_of(model.signature().inputs.at(input));
  }

  // How many kernels of each kind it would run on this machine, after its optimisations.
  virtual std::map<std::string, std::size_t> count_kernels(const Model& /*model*/) const { return {}; }

  // Runs the model for about a second, and gives each kernel's typical time. Inputs are in the signature's
  // order.
  virtual std::vector<KernelTime> time_kernels(const Model& /*model*/, const std::vector<Tensor>& /*inputs*/,
                                               const Device& /*device*/) const {
    return {};
  }

  virtual bool can_cut() const { return false; }

  // `sample` is a request that the model runs. The model must outlive the cutter. Stages that may get a GPU
  // are given nothing that only a CPU can run.
  virtual std::unique_ptr<Cutter> make_cutter(const Model& /*model*/,
                                              const std::vector<NamedTensor>& /*sample*/,
                                              bool /*for_gpus*/) const {
    fail("a model of this kind cannot be cut");
  }
};

// Sluice's own engines, which their folders define.
const Engine& onnxruntime_engine();
const Engine& python_engine();
const Engine& tvm_engine();

}  // namespace sluice
