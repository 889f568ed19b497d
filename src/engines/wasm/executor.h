#pragma once

#include "base/descriptor.h"
#include "engines/tvm/graph_engine.h"
#include "engines/wasm/instance.h"

namespace sluice::wasm {

// A stage's graph, and where its tensors lie in a guest's memory. Its replicas share one. Immutable.
struct Program {
  explicit Program(const tvm::TvmStage& stage);

  std::shared_ptr<const Module> module;
  tvm::Graph graph;
  Signature signature;
  std::vector<std::size_t> input_entries;

  // Each run adds these pages to its instance: first the weights, and then all other tensors.
  Descriptor weights;  // a file in memory, which an instance maps as its own copy
  std::uint64_t weight_bytes = 0;
  std::uint64_t bytes = 0;
  std::vector<std::uint64_t> offset_of;  // by entry
};

// Runs a graph's kernels in order, on the caller's thread, in a new instance each time.
class WasmExecutor final : public Executor {
 public:
  // `inputs` says which of the stage's inputs each tensor of a run is.
  WasmExecutor(std::shared_ptr<const Program> program, std::vector<std::size_t> inputs)
      : program_(std::move(program)), inputs_(std::move(inputs)) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) override;
  bool ends_overdue_runs() const override { return true; }
  std::uint64_t working_bytes() const override { return working_bytes_; }

  // A run in which the observer makes each node's call. `outputs` may be empty.
  void observe(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context,
               const tvm::CallObserver& observer);

 private:
  std::shared_ptr<const Program> program_;
  std::vector<std::size_t> inputs_;
  std::atomic<std::uint64_t> working_bytes_ = 0;
};

}  // namespace sluice::wasm
