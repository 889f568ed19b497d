// A new format and its engine take this one file.

#include "base/files.h"
#include "deployment/deploy.h"
#include "engines/registry.h"
#include "pipeline/bundle.h"
#include "tests/unit/support.h"

namespace sluice::test {
namespace {

const Format& toy_format();

// A ".toy" file holds a number, by which the model multiplies.
struct ToyModel final : Model {
  explicit ToyModel(std::uint64_t number) : factor(number) {}

  const Format& format() const override { return toy_format(); }
  const Signature& signature() const override { return ports; }
  std::uint64_t weight_bytes() const override { return sizeof factor; }
  std::size_t node_count() const override { return 1; }
  std::vector<TensorSpec> weight_specs() const override { return {}; }
  ModelPtr with_weights(const std::vector<NamedTensor>& /*none*/) const override {
    return std::make_shared<ToyModel>(factor);
  }

  StageFiles save(const std::filesystem::path& folder) const override {
    StageFiles files{"lib.toy", "graph.json", "params"};
    write_file(folder / files.lib, std::to_string(factor));
    write_file(folder / files.json, "{}");
    write_file(folder / files.params, "");
    return files;
  }

  std::uint64_t factor;
  Signature ports{{fixed_spec("x", DataType::kUint64, {1})}, {fixed_spec("y", DataType::kUint64, {1})}};
};

struct ToyFormat final : Format {
  bool recognizes(const std::filesystem::path& lib) const override { return lib.extension() == ".toy"; }

  ModelPtr read(const StageFiles& files, Snapshot& snapshot) const override {
    return std::make_shared<ToyModel>(
        std::stoull(std::string(MappedFile(snapshot.take(files.lib).path).text())));
  }
};

const Format& toy_format() {
  static const ToyFormat format;
  return format;
}

struct ToyExecutor final : Executor {
  explicit ToyExecutor(std::uint64_t number) : factor(number) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const RunContext& /*context*/) override {
    outputs[0] = Tensor::allocate(DataType::kUint64, {1});
    outputs[0].elements<std::uint64_t>()[0] = factor * inputs[0].elements<std::uint64_t>()[0];
  }

  std::uint64_t factor;
};

struct ToyEngine final : Engine {
  std::string_view name() const override { return "toy"; }
  const Format& format() const override { return toy_format(); }

  std::optional<std::string> why_unsupported(const Model& /*model*/, Device::Kind kind) const override {
    return kind == Device::Kind::kCpu ? std::nullopt : std::optional("it is a toy");
  }

  std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                        const ExecutorRequest& request) const override {
    std::vector<std::unique_ptr<Executor>> executors;
    while (executors.size() < request.devices.size())
      executors.push_back(std::make_unique<ToyExecutor>(model.as<ToyModel>().factor));
    return executors;
  }
};

TEST(ToyEngine, IsPlannedRunAndBundledBesideOnnxRuntime) {
  static const ToyEngine engine;
  register_engine(engine);
  const ScratchDir folder;
  write_file(folder.path() / "three.toy", "3");
  write_file(folder.path() / "five.toy", "5");
  write_file(folder.path() / "pipeline.yaml", fmt::format(R"(
    stages:
      a: {{model: three.toy, inputs: {{x: input.x}}}}
      b: {{model: five.toy, inputs: {{x: a.y}}}}
      c: {{model: "{}/configs/three-stage/first.onnx", inputs: {{data_0: input.matrix}}}}
    outputs: {{y: b.y, plus_one: c.0}})",
                                                          SLUICE_SOURCE_DIR));
  const auto expect_answers = [](const ModelConfig& config, const Plan& plan) {
    const Deployment deployment = deploy(config, plan);
    const Tensor matrix = Tensor::allocate(DataType::kFloat32, {3, 3});
    std::ranges::fill(matrix.elements<float>(), 6.F);
    const TensorList outputs =
        deployment.batcher->run(arrange_inputs(deployment.signature, {{"x", number(7)}, {"matrix", matrix}}));
    EXPECT_EQ(value_of(outputs.at(0)), 105);
    EXPECT_EQ(outputs.at(1).elements<float>().back(), 7.F);
  };

  const OpenedModel model({.source = folder.path() / "pipeline.yaml"});
  const PlanCache no_folder("");
  const Plan plan = model.plan(&no_folder);
  expect_answers(model.config(), plan);

  write_bundle(plan.pipeline, folder.path() / "bundle");
  const OpenedModel bundle({.source = folder.path() / "bundle"});
  EXPECT_EQ(engine_for(*bundle.source().pipeline.stages.front().model).name(), "toy");
  expect_answers(bundle.config(), bundle.plan());
}

}  // namespace
}  // namespace sluice::test
