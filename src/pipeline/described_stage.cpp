#include "pipeline/described_stage.h"

#include <algorithm>
#include <mutex>

#include "core/text.h"

namespace sluice {
namespace {

using ModelPtr = std::shared_ptr<const StageModel>;

class DescribedStage final : public StageModel {
 public:
  DescribedStage(Signature signature, StageFiles files, std::function<void()> verify,
                 std::function<ModelPtr(const StageFiles&)> load)
      : signature_(std::move(signature)),
        files_(std::move(files)),
        verify_(std::move(verify)),
        load_(std::move(load)) {}

  const Signature& signature() const override { return signature_; }

  bool has_files() const override { return !files_.lib.empty(); }

  ModelPtr loaded() const override {
    const std::scoped_lock lock(mutex_);
    if (loaded_) return loaded_;
    if (files_.lib.empty())
      fail("it has no files on this host; give it a `model`, or leave it on its server");
    verify_();
    ModelPtr model = load_(files_);
    const Signature& real = model->signature();
    if (names_of(real.inputs) != names_of(signature_.inputs) ||
        names_of(real.outputs) != names_of(signature_.outputs))
      fail("{} does not describe the inputs and outputs of {}", files_.json.string(), files_.lib.string());
    return loaded_ = std::move(model);
  }

  // What is only shown is 0 if the files cannot tell.
  std::uint64_t weight_bytes() const override { return can_load() ? loaded()->weight_bytes() : 0; }
  std::size_t node_count() const override { return can_load() ? loaded()->node_count() : 0; }
  std::vector<TensorSpec> weight_specs() const override { return {}; }

  std::optional<std::string> obstacle_to(Device::Kind kind) const override {
    try {
      return loaded()->obstacle_to(kind);
    } catch (const Error& error) {
      return error.what();
    }
  }

  std::map<std::string, std::size_t> count_kernels() const override {
    return can_load() ? loaded()->count_kernels() : std::map<std::string, std::size_t>();
  }

  std::vector<KernelTime> time_kernels(const std::vector<Tensor>& inputs,
                                       const Device& device) const override {
    return loaded()->time_kernels(inputs, device);
  }

  Tensor example_input(std::size_t index) const override { return example_of(signature_.inputs.at(index)); }
  ModelPtr with_weights(const std::vector<NamedTensor>& weights) const override {
    return loaded()->with_weights(weights);
  }

  std::vector<std::unique_ptr<Executor>> make_executors(const ExecutorRequest& request) const override {
    return loaded()->make_executors(request);
  }

  // Files that are whole in themselves are copied, so that this host need not be able to run them.
  StageFiles save(const std::filesystem::path& folder) const override {
    if (files_.lib.empty()) return {};
    StageFiles names{files_.lib.filename(), files_.json.filename(), files_.params.filename()};
    if (!names.lib.string().starts_with("lib.") || names.json != "graph.json" || names.params != "params")
      return loaded()->save(folder);
    verify_();
    for (const std::filesystem::path* file : {&files_.lib, &files_.json, &files_.params})
      std::filesystem::copy_file(*file, folder / file->filename());
    return names;
  }

 private:
  bool can_load() const {
    try {
      return loaded() != nullptr;
    } catch (const Error&) {
      return false;
    }
  }

  Signature signature_;
  StageFiles files_;
  std::function<void()> verify_;
  std::function<ModelPtr(const StageFiles&)> load_;

  mutable std::mutex mutex_;
  mutable ModelPtr loaded_;
};

}  // namespace

ModelPtr describe_stage(Signature signature, StageFiles files, std::function<void()> verify,
                        std::function<ModelPtr(const StageFiles&)> load) {
  return std::make_shared<DescribedStage>(std::move(signature), std::move(files), std::move(verify),
                                          std::move(load));
}

}  // namespace sluice
