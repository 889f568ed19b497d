#pragma once

#include <onnxruntime_cxx_api.h>

#include "core/precision.h"
#include "devices/transport/conveyor.h"
#include "engines/onnx/model.h"

namespace sluice {

// A model as ONNX Runtime's CUDA provider is to run it on one compute stream.
class CudaModel {
 public:
  // Optimises it, so that each session of it opens quickly. Throws, naming any GPU library that is missing.
  CudaModel(const OnnxModel& written, Precision precision, std::shared_ptr<gpu::Conveyor> conveyor);

  const OnnxModel& model() const { return model_; }
  const std::shared_ptr<gpu::Conveyor>& conveyor() const { return conveyor_; }

  // The name that its sessions have for an output of the model as it was written.
  const std::string& output_name(const std::string& written) const { return output_names_.at(written); }

  // Whether it is optimised. If not, the engine could not save the model, and a run may copy a weight to an
  // output on stream 0. The compute stream must then be idle when a run starts.
  bool is_optimized() const { return optimized_; }

  // Puts the weights on the GPU, for all sessions that are opened from now on to share. It must be optimised.
  void share_weights();

  // The session must not outlive this.
  Ort::Session open() const;

  // Warns of the nodes that the provider has left to the CPU, but for those that only work out shapes.
  void report_cpu_nodes(const Ort::Session& session) const;

 private:
  struct SharedWeight {
    std::string name;
    std::shared_ptr<void> memory;
    Ort::Value value;
  };

  Ort::SessionOptions options(GraphOptimizationLevel level) const;

  std::shared_ptr<gpu::Conveyor> conveyor_;
  bool tensor_cores_;
  OnnxModel model_;
  bool optimized_ = false;
  std::map<std::string, std::string> output_names_;
  std::vector<SharedWeight> weights_;
};

Ort::MemoryInfo cuda_memory_of(const gpu::Gpu& gpu);

}  // namespace sluice
