#pragma once

#include "core/stage_model.h"
#include "engines/onnx/model.h"

namespace sluice {

class OnnxStage final : public StageModel {
 public:
  // `optimized` says that the model comes from optimize_for_this_cpu. Such a stage cannot be saved.
  explicit OnnxStage(OnnxModel model, bool optimized = false);

  const OnnxModel& model() const { return model_; }

  const Signature& signature() const override { return signature_; }
  std::uint64_t weight_bytes() const override { return weight_bytes_of(model_); }
  std::size_t node_count() const override { return model_.proto.graph().node_size(); }
  std::optional<std::string> obstacle_to(Device::Kind kind) const override;
  std::map<std::string, std::size_t> count_kernels() const override;
  std::vector<KernelTime> time_kernels(const std::vector<Tensor>& inputs,
                                       const Device& device) const override;
  Tensor example_input(std::size_t index) const override;
  std::vector<TensorSpec> weight_specs() const override;
  std::shared_ptr<const StageModel> with_weights(const std::vector<NamedTensor>& weights) const override;
  std::shared_ptr<const StageModel> detached() const override;
  std::vector<std::unique_ptr<Executor>> make_executors(const ExecutorRequest& request) const override;
  StageFiles save(const std::filesystem::path& folder) const override;

 private:
  OnnxModel model_;
  Signature signature_;
  bool optimized_;
};

}  // namespace sluice
