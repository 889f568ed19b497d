#include <gmock/gmock.h>
#include <onnx/defs/parser.h>

#include <random>
#include <thread>

#include "base/files.h"
#include "engines/registry.h"
#include "formats/onnx/stage.h"
#include "partitioner/search/mix.h"
#include "partitioner/tuning/tuner.h"
#include "pipeline/resolve.h"
#include "tensor/npz.h"

namespace sluice {
namespace {

struct RandomMixes {
  explicit RandomMixes(unsigned seed) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> share(0.1, 1);
    for (std::size_t count = 1 + (random() % 6); problem.parts.size() < count;) {
      MixProblem::Part& part = problem.parts.emplace_back();
      part.seconds_to_cut = share(random) / 10;
      errors.emplace_back();
      for (std::size_t kind = 0, kinds = 1 + (random() % 4); kind < kinds; ++kind) {
        part.choices.push_back({kind, share(random), kind < 2});
        errors.back().push_back(kind < 2 ? 0 : share(random));
      }
    }
  }

  double error_of(const Mix& mix, double power) const {
    double sum = 0;
    for (std::size_t part = 0; part < mix.size(); ++part) sum += std::pow(errors[part][mix[part]], power);
    return std::pow(sum, 1 / power);
  }

  double least_seconds(double limit, Mix mix = {}) const {
    if (mix.size() == errors.size()) return error_of(mix, 2) <= limit ? seconds_of(problem, mix) : 1e9;
    double least = 1e9;
    for (mix.push_back(0); mix.back() < errors[mix.size() - 1].size(); ++mix.back())
      least = std::min(least, least_seconds(limit, mix));
    return least;
  }

  MixProblem problem;
  std::vector<std::vector<double>> errors;
};

TEST(Mix, StaysWithinTheLimitAndNearTheBestOfAll) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const RandomMixes made(seed);
    const double limit = 0.1 * (seed % 12);
    EXPECT_DOUBLE_EQ(seconds_of(made.problem, fastest_exact_mix(made.problem)), made.least_seconds(0))
        << seed;
    for (const double power : {1.0, 2.0, 4.0}) {  // errors may add up in other ways than it supposes
      const Mix mix = fastest_mix_within(made.problem, limit,
                                         [&](const Mix& tried) { return made.error_of(tried, power); });
      EXPECT_LE(made.error_of(mix, power), limit) << seed;
      EXPECT_LE(seconds_of(made.problem, mix), made.least_seconds(power == 2 ? 0.8 * limit : 0) + 0.3)
          << seed;
    }
  }
}

// ONNX Runtime on a processor that is slow in FP32, and has a BF16 that rounds the weights.
class RoundingEngine final : public Engine {
 public:
  std::string_view name() const override { return "rounding"; }
  const Format& format() const override { return onnx_format(); }
  std::optional<std::string> why_unsupported(const Model& model, Device::Kind kind) const override {
    return onnxruntime_engine().why_unsupported(model, kind);
  }
  bool has_precision(Precision precision, const Device& /*device*/) const override {
    return precision == Precision::kFp32 || precision == Precision::kBf16;
  }
  std::unique_ptr<ModelParts> divide(const Model& model, std::size_t wanted) const override {
    return onnxruntime_engine().divide(model, wanted);
  }

  std::vector<std::unique_ptr<Executor>> make_executors(const Model& model,
                                                        const ExecutorRequest& request) const override {
    const bool rounds = request.compute.arithmetic() == Precision::kBf16;
    OnnxModel own = model.as<OnnxStage>().model();
    for (onnx::TensorProto& weights : *own.proto.mutable_graph()->mutable_initializer()) {
      for (float& weight : *weights.mutable_float_data())
        weight = std::bit_cast<float>(std::bit_cast<std::uint32_t>(weight) & (rounds ? 0xffff0000U : ~0U));
    }
    std::vector<std::unique_ptr<Executor>> executors =
        onnxruntime_engine().make_executors(OnnxStage(own), request);
    for (std::unique_ptr<Executor>& executor : executors)
      executor = std::make_unique<Slowed>(std::move(executor),
                                          std::chrono::milliseconds((rounds ? 1 : 8) * model.node_count()));
    return executors;
  }

 private:
  struct Slowed final : Executor {
    Slowed(std::unique_ptr<Executor> given, Clock::duration by) : inner(std::move(given)), delay(by) {}
    void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) override {
      std::this_thread::sleep_for(delay);
      inner->run(inputs, outputs, context);
    }

    std::unique_ptr<Executor> inner;
    Clock::duration delay;
  };
};

// In BF16 the middle layer loses 0.7% of its first column. The samples' other values are 1.
Plan tuned(double tolerance, float searched_value, float held_out_value) {
  static const RoundingEngine engine;
  if (engines().front() != &engine) register_engine(engine);
  OnnxModel model;
  EXPECT_TRUE(onnx::OnnxParser::Parse(model.proto, R"(<ir_version: 8, opset_import: ["" : 17]>
      g (float[1,2] x) => (float[1,2] y) <float[2,2] u = {1, 0, 0, 1}, float[2,2] v = {1.007, 0, 0, 1}> {
        a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, u) })")
                  .IsOK());
  Source source{.pipeline = single_stage(std::make_shared<OnnxStage>(model), {})};
  source.pipeline.stages.front().devices = {Device({Device().cpus().front()})};
  source.pipeline.stages.front().compute.engine = "rounding";
  const ScratchDir samples;
  for (int i = 0; i < 4; ++i) {
    const Tensor x = Tensor::allocate(DataType::kFloat32, {1, 2});
    std::ranges::copy(std::array{i % 2 == 0 ? searched_value : held_out_value, 1.0F},
                      x.elements<float>().begin());
    write_npz(samples.path() / fmt::format("{}.npz", i), {{"x", x}});
  }
  return tune({source.pipeline}, source, {.tolerance = tolerance, .samples = samples.path()});
}

std::vector<std::string_view> precisions_of(const Plan& plan) {
  std::vector<std::string_view> names;
  for (const Stage& stage : plan.pipeline.stages) names.push_back(name_of(stage.compute.arithmetic()));
  return names;
}

TEST(Tuner, LowersEverythingThatTheToleranceAllows) {
  const Plan plan = tuned(0.02, 1, 1);
  EXPECT_THAT(precisions_of(plan), testing::ElementsAre("bf16"));
  EXPECT_NEAR(plan.lowering.value_or(Lowering()).held_out_error, 0.007, 1e-4);
}

TEST(Tuner, KeepsTheSensitivePartExact) {
  const Plan plan = tuned(0.002, 1, 1);
  EXPECT_THAT(precisions_of(plan), testing::ElementsAre("bf16", "fp32", "bf16"));
  EXPECT_EQ(plan.pipeline.stages[1].name, "stage1");
  EXPECT_EQ(plan.lowering.value_or(Lowering{.error = 1}).error, 0);
}

TEST(Tuner, BelievesTheHeldOutSamples) {
  const Plan plan = tuned(0.002, 0.15F, 1);
  EXPECT_THAT(precisions_of(plan), testing::ElementsAre("bf16", "fp32", "bf16"));
  EXPECT_THAT(precisions_of(tuned(0.002, 0, 1)), testing::ElementsAre("fp32"));
}

}  // namespace
}  // namespace sluice
