#pragma once

#include "decoder/kv_cache.h"
#include "engines/engine.h"

namespace sluice {

// A stage of a language model, as it runs steps. It keeps its layers' caches, builds masks and positions, and
// samples if it has the logits. Its model's own engine does the rest. It is for running, never for saving.
class DecoderStage final : public Model {
 public:
  // What one of the model's fed inputs, or one of its outputs, is to this stage.
  struct Role {
    enum class Kind : std::uint8_t { kPassed, kCache, kMask, kPositions, kLogits };
    Kind kind = Kind::kPassed;
    std::size_t index = 0;  // in this stage's signature, or among its caches
    bool operator==(const Role&) const = default;
  };

  DecoderStage(const Pipeline& pipeline, std::size_t index);

  std::vector<std::unique_ptr<Executor>> make_executors(const ExecutorRequest& request) const;

  const std::vector<Role>& input_roles() const { return input_roles_; }  // by the original stage's bindings
  const std::vector<Role>& output_roles() const { return output_roles_; }

  const Format& format() const override { return model_->format(); }
  const Signature& signature() const override { return signature_; }
  std::uint64_t weight_bytes() const override { return model_->weight_bytes(); }
  std::size_t node_count() const override { return model_->node_count(); }
  std::vector<TensorSpec> weight_specs() const override { return {}; }
  ModelPtr with_weights(const std::vector<NamedTensor>& weights) const override;
  StageFiles save(const std::filesystem::path& folder) const override;

 private:
  ModelPtr model_;
  Language::Attention attention_;
  std::size_t context_;
  KvCache::Limits limits_;
  Signature signature_;
  std::vector<std::size_t> fed_;  // the model's input for each role
  std::vector<Role> input_roles_;
  std::vector<Role> output_roles_;
  std::vector<TensorSpec> caches_;
};

// The pipeline whose stages are those, and whose signature is `signature_for_steps`.
Pipeline for_steps(const Pipeline& pipeline);

}  // namespace sluice
