#pragma once

#include <onnxruntime_cxx_api.h>

#include "formats/onnx/model.h"
#include "gpu/stream_set.h"
#include "pipeline/compute.h"

namespace sluice {

// A model as ONNX Runtime's CUDA provider is to run it on one compute stream.
class CudaModel {
 public:
  // Optimises the model, so that each session opens quickly. Throws, naming any GPU library that is missing.
  CudaModel(const OnnxModel& written, Precision precision, std::shared_ptr<gpu::StreamSet> streams);

  const OnnxModel& model() const { return model_; }
  const std::shared_ptr<gpu::StreamSet>& streams() const { return streams_; }

  // The name that its sessions have for an output of the model as it was written.
  const std::string& output_name(const std::string& written) const { return output_names_.at(written); }

  // False if the engine could not save the optimised model. A run may then copy a weight to an
  // output on stream 0, so the compute stream must be idle when a run starts.
  bool is_optimized() const { return optimized_; }

  // Puts the weights on the GPU, for all sessions opened from now on to share. Requires is_optimized().
  void share_weights();

  enum class Launches : std::uint8_t { kOneByOne, kCaptured };

  // The session must not outlive this CudaModel.
  Ort::Session open(Launches launches) const;

  // For opening or closing a session, which waits for the whole device, and for capturing a graph, which such
  // a wait would break.
  void call_alone(const std::function<void()>& work) const;

  // Warns of the nodes that the provider has left to the CPU, but for those that only work out shapes.
  void report_cpu_nodes(const Ort::Session& session) const;

 private:
  struct SharedWeight {
    std::string name;
    std::shared_ptr<void> memory;
    Ort::Value value;
  };

  Ort::SessionOptions options(GraphOptimizationLevel level, Launches launches = Launches::kOneByOne) const;

  std::shared_ptr<gpu::StreamSet> streams_;
  bool tensor_cores_;
  OnnxModel model_;
  bool optimized_ = false;
  std::map<std::string, std::string> output_names_;
  std::vector<SharedWeight> weights_;
};

// The CUDA provider has one switch, `use_tf32`, for two things: TF32 in FP32 products, and tensor cores in
// convolutions of any type. The switch is on for `tf32` and `fp16`, and for a model with FP16 convolutions
// that has no FP32 product to round.
bool may_use_tensor_cores(const OnnxModel& model, Precision precision);

Ort::MemoryInfo cuda_memory_of(const gpu::Gpu& gpu);

}  // namespace sluice
