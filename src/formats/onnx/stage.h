#pragma once

#include "formats/format.h"
#include "formats/onnx/model.h"

namespace sluice {

// A stage's `json`, if it has one, only describes the model.
const Format& onnx_format();

// For a user's model. It accepts what ONNX Runtime does beyond the standard: unsorted nodes, and repeated
// outputs.
ModelPtr make_onnx_stage(OnnxModel model);

OperatorLibraries take_operators(const StageFiles& files, Snapshot& snapshot);

class OnnxStage final : public Model {
 public:
  explicit OnnxStage(OnnxModel model);

  const OnnxModel& model() const { return model_; }

  const Format& format() const override { return onnx_format(); }
  const Signature& signature() const override { return signature_; }
  std::uint64_t weight_bytes() const override { return weight_bytes_of(model_); }
  std::size_t node_count() const override { return model_.proto.graph().node_size(); }
  std::vector<TensorSpec> weight_specs() const override;
  ModelPtr with_weights(const std::vector<NamedTensor>& weights) const override;
  StageFiles save(const std::filesystem::path& folder) const override;
  std::optional<std::vector<SymbolicTensor>> follow_rows(
      const std::vector<std::optional<SymbolicTensor>>& inputs, Symbols& symbols) const override;
  ModelPtr with_plain_outputs() const override;

 private:
  OnnxModel model_;
  Signature signature_;
};

}  // namespace sluice
