#include "engines/engine.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "engines/tvm/gpu_graph.h"
#include "engines/tvm/parts.h"

namespace sluice {
namespace tvm {
namespace {

// Relay names a kernel after the operators that it fused, as in "tvmgen_default_fused_add_nn_relu_1". A name
// that was too long for that ends in a hash, and so does not pass.
bool is_elementwise(std::string_view function) {
  static const std::set<std::string_view> words = {
      "abs",      "add",      "bias", "clip", "divide",  "exp",  "log",      "maximum", "minimum",
      "multiply", "negative", "nn",   "relu", "sigmoid", "sqrt", "subtract", "tanh"};
  constexpr std::string_view kFused = "fused_";
  const std::size_t start = function.find(kFused);
  return start != std::string_view::npos &&
         std::ranges::all_of(split(function.substr(start + kFused.size()), '_'), [](std::string_view word) {
           return words.contains(word) || parse_number<std::uint8_t>(word).has_value();
         });
}

class NativeEngine final : public GraphEngine {
 public:
  std::string_view name() const override { return "tvm"; }

  bool takes(const Model& model) const override {
    return Engine::takes(model) && !model.as<TvmStage>().library()->is_wasm();
  }

  // The weights that TVM v0.8 linked into a library can be had only by running its code.
  ModelPtr complete(ModelPtr model) const override {
    const auto& stage = model->as<TvmStage>();
    const auto library = Library::of(stage);
    if (!stage.library()->has_function(kLinkedParamLookup)) return model;
    const auto linked = [&](std::size_t storage_id) { return library->linked_param(storage_id); };
    return std::make_shared<TvmStage>(stage.library(), stage.graph(),
                                      copy_weights(match_params(stage.graph(), stage.params(), linked)));
  }

  void verify(const Model& model) const override { try_cpu_kernels(model.as<TvmStage>()); }

  bool trusts_input(const Model& model, std::size_t input) const override {
    return crashes_on_far_indices(model.as<TvmStage>(), input);
  }

  std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind) const override {
    const auto& stage = model.as<TvmStage>();
    const DLDeviceType type = stage.library()->device_type();
    const std::string_view target = type == kDLCPU ? "llvm" : (type == kDLCUDA ? "cuda" : "opencl");
    if (kind == Device::Kind::kCpu ? !stage.has_gpu_kernels() : name_of(kind) == target) return std::nullopt;
    return fmt::format("it was compiled for {}; place it on {}, or compile it for {}", target,
                       stage.has_gpu_kernels() ? fmt::format("{}:N", target) : "a CPU",
                       kind == Device::Kind::kCpu ? "llvm" : name_of(kind));
  }

  std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                        const ExecutorRequest& request) const override {
    const auto& stage = model.as<TvmStage>();
    std::vector<std::unique_ptr<Executor>> executors;
    for (const Device& device : request.devices) {
      if (device.is_gpu()) {
        executors.push_back(make_gpu_executor(stage, request.inputs, device));
      } else {
        executors.push_back(std::make_unique<GraphExecutor>(
            stage, request.inputs,
            ThreadTeam::Options{.cpus = device.cpus(), .spin = !request.cores_shared}));
      }
    }
    return executors;
  }

  // A graph has no branch, loop or open shape, and arithmetic on floats cannot trap.
  std::optional<Clock::duration> worst_case_time(const Model& model) const override {
    const auto& stage = model.as<TvmStage>();
    const Graph& graph = stage.graph();
    const auto is_float = [](const Entry& entry) { return entry.type.code == kDLFloat; };
    if (stage.has_gpu_kernels() || !std::ranges::all_of(graph.entries, is_float)) return std::nullopt;
    double seconds = 0;
    for (const Node& node : graph.nodes) {
      if (!node.is_kernel()) continue;
      if (!is_elementwise(node.function)) return std::nullopt;
      const double operations = static_cast<double>(std::ranges::count(node.function, '_'));
      seconds += 0.2e-6 + (1e-9 * operations *
                           static_cast<double>(element_count(graph.entries[node.outputs[0]].shape)));
    }
    return seconds < 1 ? std::optional(duration_of(seconds)) : std::nullopt;
  }

  std::vector<double> time_calls(const TvmStage& stage, const std::vector<Tensor>& inputs,
                                 const Device& device) const override {
    if (device.is_gpu())
      return with_context(device.name(), [&] { return time_calls_on_gpu(stage, inputs, device); });
    GraphExecutor executor(stage, {.cpus = device.cpus()});
    return time_calls_on_cpus(stage.graph(), device,
                              [&](const CallObserver& observer) { executor.observe(inputs, observer); });
  }
};

}  // namespace
}  // namespace tvm

const Engine& tvm_engine() {
  static const tvm::NativeEngine engine;
  return engine;
}

}  // namespace sluice
