#pragma once

#include <functional>

#include "engines/tvm/graph_engine.h"
#include "engines/tvm/host/thread_team.h"
#include "engines/tvm/library.h"
#include "formats/tvm/stage.h"
#include "formats/tvm/storage_plan.h"
#include "scheduler/executor.h"

namespace sluice::tvm {

// Runs a graph's kernels in order. They read inputs and weights where those lie, write outputs into fresh
// tensors, and keep all else in one arena.
//
// With a GpuHost it runs only in that host's scope, takes and gives tensors where their kernels are, and may
// return before the GPU's work is done.
class GraphExecutor final : public Executor {
 public:
  // `inputs` says which of the stage's inputs each tensor of a run is. The stage need not live on.
  GraphExecutor(const TvmStage& stage, const std::vector<std::size_t>& inputs, ThreadTeam::Options threads,
                GpuHost* gpu = nullptr);

  // Takes all inputs in the signature's order, and by default runs on the caller's thread alone.
  explicit GraphExecutor(const TvmStage& stage, ThreadTeam::Options threads = {});

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) override;
  std::uint64_t working_bytes() const override { return working_bytes_; }

  bool reads_on_host(std::size_t input) const { return !buffers_[inputs_[input].buffer].on_gpu; }

  // A run without outputs, in which the observer makes each node's call. With `around`, that function starts
  // the calls, once the run's memory has been allocated.
  void observe(std::span<const Tensor> inputs, const CallObserver& observer,
               const std::function<void(const std::function<void()>& make_calls)>& around = {});

 private:
  struct Step {
    std::size_t node = 0;
    std::string name;
    Kernel kernel = nullptr;  // null for a copy
    std::size_t copied_bytes = 0;
    std::vector<Shape> shapes;
    std::vector<DLTensor> tensors;  // inputs, then outputs
    std::vector<Value> values;
    std::vector<int> codes;

    // A kernel such as `unique` fills part of one output, and says in another how much. The rest must not
    // show an earlier request's data.
    std::vector<std::pair<const DLTensor*, std::size_t>> zeroed;
  };

  struct Buffer {
    std::size_t bytes = 0;
    bool on_gpu = false;
    std::shared_ptr<void> memory;
    gpu::BufferPtr gpu_buffer;  // owns GPU memory, unless that is scratch
    std::vector<DLTensor*> views;

    void hold(std::shared_ptr<void> held);
    void hold_on_gpu(gpu::BufferPtr held);
  };

  // An input or an output.
  struct Port {
    TensorSpec spec;
    Shape shape;
    std::size_t buffer = 0;
  };

  void add_step(const Graph& graph, std::size_t node, const std::vector<std::size_t>& buffer_of);
  void allocate_scratch(const StoragePlan& plan);
  void bind(std::span<const Tensor> inputs);
  void release();
  void call(Step& step) const;

  std::shared_ptr<const Library> library_;
  GpuHost* gpu_;
  std::vector<Step> steps_;
  std::vector<Buffer> buffers_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::vector<std::size_t> output_buffers_;  // those that each run writes afresh
  std::uint64_t working_bytes_ = 0;
  ThreadTeam team_;
};

}  // namespace sluice::tvm
