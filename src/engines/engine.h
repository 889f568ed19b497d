#pragma once

#include <map>

#include "base/json.h"
#include "engines/cutter.h"
#include "engines/model_parts.h"
#include "formats/format.h"
#include "scheduler/executor.h"

namespace sluice {

struct ExecutorRequest {
  std::vector<std::size_t> inputs;  // which of the signature's inputs are fed, in order
  std::vector<Device> devices;      // one replica on each
  bool cores_shared = false;        // other stages use these cores too, so threads must not spin
  Compute compute;
  std::uint64_t piece_bytes = 0;  // as in Pipeline
  bool shapes_vary = false;       // hardly two runs have the same
  std::map<std::size_t, std::size_t>
      in_place;  // on cores: outputs that overwrite an input, by its place in `inputs`
};

// What a device does in a second, on work that is bound by its arithmetic, and by its memory.
struct Speed {
  double flops = 0;
  double bytes_per_second = 0;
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
  virtual bool takes(const Model& model) const { return &model.format() == &format(); }

  // Why the model cannot run on devices of this kind, and what to do. Nothing if it can.
  virtual std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind) const = 0;

  // The devices are this host's, and the model runs on all of them. The replicas on CPUs share one copy of
  // the weights, and all may outlive the model.
  virtual std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                                const ExecutorRequest& request) const = 0;

  // Why an engine that is installed apart cannot be used here, or lacks this device of its own.
  virtual std::optional<std::string> why_absent(const Device& /*device*/) const { return std::nullopt; }

  virtual bool has_precision(Precision precision, const Device& /*device*/) const {
    return precision == Precision::kFp32;
  }
  virtual bool has_cuda_graphs() const { return false; }
  virtual bool can_flush_underflow() const { return false; }  // on cores

  // About `wanted` parts, and more around what the engine must not compute. Null if it cannot divide models.
  virtual std::unique_ptr<ModelParts> divide(const Model& /*model*/, std::size_t /*wanted*/) const {
    return nullptr;
  }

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

  // The model in a form that can be saved, and then loads in less time and memory, but only on processors
  // like this one. Null if there is none.
  virtual ModelPtr optimize_for_cores(const Model& /*model*/) const { return nullptr; }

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

  virtual std::optional<Speed> time_cores(const Device& /*cpus*/) const { return std::nullopt; }

  virtual bool can_cut() const { return false; }

  // `sample` is a request that the model runs. The model must outlive the cutter.
  virtual std::unique_ptr<Cutter> make_cutter(const Model& /*model*/,
                                              const std::vector<NamedTensor>& /*sample*/,
                                              CutFor /*use*/) const {
    fail("a model of this kind cannot be cut");
  }
};

// Sluice's own engines, which their folders define.
const Engine& onnxruntime_engine();
const Engine& openvino_engine();
const Engine& python_engine();
const Engine& tvm_engine();
const Engine& wasm_engine();

}  // namespace sluice
