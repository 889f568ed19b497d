#include "engines/wasm/executor.h"

namespace sluice {
namespace wasm {
namespace {

using tvm::TvmStage;

// TVM's graph executor for wasm32. A replica uses one core.
class WasmEngine final : public tvm::GraphEngine {
 public:
  std::string_view name() const override { return "wasm"; }
  std::string_view needs_installed() const override { return "sluice-wasm"; }

  bool takes(const Model& model) const override {
    return Engine::takes(model) && model.as<TvmStage>().library()->is_wasm();
  }

  ModelPtr complete(ModelPtr model) const override {
    Module::of(model->as<TvmStage>());
    return model;
  }

  // A trial shows whether the kernels take the graph's tensors. A made-up divisor says nothing against them.
  void verify(const Model& model) const override {
    constexpr std::chrono::minutes kLongestTrial{5};
    const auto& stage = model.as<TvmStage>();
    try {
      executor_of(stage)->run(stage.example_inputs(), {}, {.stuck_after = kLongestTrial});
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      if (cause.ends_with("uninitialized element")) fail("{}; if {}", cause, kNoSystemLibrary);
      if (!cause.ends_with("integer divide by zero")) throw;
    }
  }

  std::optional<std::string> why_unsupported(const Model& /*model*/, Device::Kind kind) const override {
    if (kind == Device::Kind::kCpu) return std::nullopt;
    return "it was compiled for wasm32; place it on a CPU";
  }

  std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                        const ExecutorRequest& request) const override {
    const auto program = std::make_shared<const Program>(model.as<TvmStage>());
    std::vector<std::unique_ptr<Executor>> executors(request.devices.size());
    for (auto& executor : executors) executor = std::make_unique<WasmExecutor>(program, request.inputs);
    return executors;
  }

  std::vector<double> time_calls(const TvmStage& stage, const std::vector<Tensor>& inputs,
                                 const Device& device) const override {
    const auto executor = executor_of(stage);
    return tvm::time_calls_on_cpus(stage.graph(), device, [&](const tvm::CallObserver& observer) {
      executor->observe(inputs, {}, {}, observer);
    });
  }

 private:
  static std::unique_ptr<WasmExecutor> executor_of(const TvmStage& stage) {
    return std::make_unique<WasmExecutor>(std::make_shared<const Program>(stage), stage.all_inputs());
  }
};

}  // namespace
}  // namespace wasm

const Engine& wasm_engine() {
  static const wasm::WasmEngine engine;
  return engine;
}

}  // namespace sluice
