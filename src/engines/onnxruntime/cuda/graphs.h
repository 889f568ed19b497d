#pragma once

#include "engines/onnxruntime/cuda/sessions.h"

namespace sluice {

// The CUDA graphs of one replica, each for one set of input shapes. A graph launches all of a run's kernels
// at once, but always on the same addresses, so tensors are copied in and out. One thread at a time calls it,
// from inside GpuRun::compute.
class CudaGraphs {
 public:
  // Every input and output is on the GPU, and the model draws no random numbers.
  CudaGraphs(std::shared_ptr<const CudaModel> model, std::vector<std::string> inputs,
             std::vector<std::string> outputs);

  // Enqueues the run, if `note` has had inputs of these shapes. Returns whether it did.
  bool replay(gpu::GpuRun& gpu_run, std::span<const Tensor> inputs, std::span<Tensor> outputs);

  // Learns the shapes of a plain run's outputs.
  void note(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

 private:
  struct Slot {
    DataType type;
    Shape shape;
    std::size_t bytes = 0;
    std::shared_ptr<void> memory;
  };

  struct Graph {
    std::vector<Slot> inputs;
    std::vector<Slot> outputs;
    std::unique_ptr<CudaSession> session;  // null until it is captured
  };

  void copy_in(const Graph& graph, std::span<const Tensor> inputs) const;
  void capture(Graph& graph, std::span<const Tensor> inputs) const;

  std::shared_ptr<const CudaModel> model_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  std::vector<Graph> graphs_;
  bool has_failed_ = false;
};

}  // namespace sluice
