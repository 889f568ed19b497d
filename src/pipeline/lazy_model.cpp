#include "pipeline/lazy_model.h"

#include "base/mutex.h"
#include "base/text.h"

namespace sluice {
namespace {

class LazyModel final : public Model {
 public:
  LazyModel(Signature signature, StageFiles files, std::function<void()> verify,
            std::function<ModelPtr(const StageFiles&)> load)
      : signature_(std::move(signature)),
        files_(std::move(files)),
        verify_(std::move(verify)),
        load_(std::move(load)) {}

  const Signature& signature() const override { return signature_; }

  bool has_files() const override { return !files_.lib.empty(); }

  const Format& format() const override { return contents().format(); }

  const Model& contents() const override {
    const Lock lock(mutex_);
    if (loaded_) return *loaded_;
    if (files_.lib.empty())
      fail("it has no files on this host; give it a `model`, or leave it on its server");
    verify_();
    ModelPtr model = load_(files_);
    const Signature& real = model->signature();
    if (names_of(real.inputs) != names_of(signature_.inputs) ||
        names_of(real.outputs) != names_of(signature_.outputs))
      fail("{} does not describe the inputs and outputs of {}", files_.json.string(), files_.lib.string());
    return *(loaded_ = std::move(model));
  }

  // These figures are only for display, so they are 0 if the files cannot be read.
  std::uint64_t weight_bytes() const override { return can_read(*this) ? contents().weight_bytes() : 0; }
  std::size_t node_count() const override { return can_read(*this) ? contents().node_count() : 0; }
  std::vector<TensorSpec> weight_specs() const override { return {}; }

  ModelPtr with_weights(const std::vector<NamedTensor>& weights) const override {
    return contents().with_weights(weights);
  }

  // Files that are whole in themselves are copied, so that this host need not be able to run them.
  StageFiles save(const std::filesystem::path& folder) const override {
    if (files_.lib.empty()) return {};
    StageFiles names{files_.lib.filename(), files_.json.filename(), files_.params.filename()};
    if (!names.lib.string().starts_with("lib.") || names.json != "graph.json" || names.params != "params" ||
        !files_.companions.empty())
      return contents().save(folder);
    verify_();
    for (const std::filesystem::path* file : {&files_.lib, &files_.json, &files_.params})
      std::filesystem::copy_file(*file, folder / file->filename());
    return names;
  }

 private:
  Signature signature_;
  StageFiles files_;
  std::function<void()> verify_;
  std::function<ModelPtr(const StageFiles&)> load_;

  mutable Mutex mutex_;
  mutable ModelPtr loaded_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace

ModelPtr make_lazy_model(Signature signature, StageFiles files, std::function<void()> verify,
                         std::function<ModelPtr(const StageFiles&)> load) {
  return std::make_shared<LazyModel>(std::move(signature), std::move(files), std::move(verify),
                                     std::move(load));
}

}  // namespace sluice
