#pragma once

#include "formats/format.h"

namespace sluice::python {

// A .py file with a class. Only running it tells its signature, so this reads just those that have a `json`.
const Format& class_format();

// A class, with a private copy of its files. Edits to the originals never reach it, so a process that is
// started again runs the same code.
class PythonStage final : public Model {
 public:
  PythonStage(const StageFiles& originals, Signature signature, Snapshot& snapshot);

  // In the copy, which lives as long as `storage` does.
  const StageFiles& files() const { return files_; }
  const std::shared_ptr<const ScratchDir>& storage() const { return storage_; }

  const Format& format() const override { return class_format(); }
  const Signature& signature() const override { return signature_; }
  std::uint64_t weight_bytes() const override { return file_bytes_; }
  std::size_t node_count() const override { return 1; }
  std::vector<TensorSpec> weight_specs() const override { return {}; }
  ModelPtr with_weights(const std::vector<NamedTensor>& weights) const override;
  StageFiles save(const std::filesystem::path& folder) const override;

 private:
  std::shared_ptr<const ScratchDir> storage_ = std::make_shared<const ScratchDir>();
  StageFiles files_;
  Signature signature_;
  std::uint64_t file_bytes_ = 0;
};

}  // namespace sluice::python
