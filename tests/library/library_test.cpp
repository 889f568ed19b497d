#include <gmock/gmock.h>
#include <sluice/sluice.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

namespace {

namespace fs = std::filesystem;
using sluice::Pipeline;
using sluice::Tensor;
using sluice::Tensors;
using testing::Each;
using testing::ElementsAre;

fs::path fixture(const std::string& name) {
  return fs::path(SLUICE_SOURCE_DIR) / "build/tvm" / name;
}

fs::path example(const std::string& name) {
  return fs::path(SLUICE_SOURCE_DIR) / "configs/three-stage" / name;
}

auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<sluice::Error>(testing::HasSubstr(text));
}

bool same(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.shape() == y.second.shape() &&
           std::ranges::equal(x.second.bytes(), y.second.bytes());
  });
}

Tensor filled(float value) {
  return {{3, 3}, std::vector<float>(9, value)};
}

std::vector<float> floats_of(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

// One model with two sets of weights, and TVM's answer for each.
class Library : public testing::Test {
 public:
  ~Library() override { fs::remove_all(folder); }

  Tensors request = sluice::read_tensors(fixture("forms/requests/0.npz"));
  Tensors answer = sluice::read_tensors(fixture("forms/answers/0.npz"));
  Tensors retrained_answer = sluice::read_tensors(fixture("forms/retrained/answers/0.npz"));
  fs::path retrained = fixture("forms/retrained/model/weights.params");
  fs::path folder = fs::path(testing::TempDir()) / ("sluice-library-" + std::to_string(getpid()));
};

TEST_F(Library, BuildsAPipelineOfBothEnginesInCode) {
  const fs::path tvm = fixture("three_stage/plain");
  Pipeline pipeline(
      {.stages = {{.name = "b",
                   .model = example("third.onnx"),
                   .inputs = {{"data_0", "a.0"}, {"data_1", "a.2"}}},
                  {"a", tvm / "lib0.so", tvm / "json0", tvm / "params0", {"cpu"}, {{"data_0", "input.x"}}}},
       .outputs = {{"y", "b.result"}}},
      {.max_in_flight = 2});
  ASSERT_EQ(pipeline.inputs().size(), 1);
  EXPECT_EQ(pipeline.inputs()[0].shape, sluice::Shape({3, 3}));
  EXPECT_EQ(pipeline.outputs().at(0).name, "y");
  EXPECT_THAT(pipeline.stages().at(0).devices, ElementsAre("cpu"));

  std::vector<std::future<Tensors>> answers;  // far more than may be in flight, and none is refused
  for (int i = 0; i < 500; ++i) answers.push_back(pipeline.submit({{"x", filled(static_cast<float>(i))}}));
  for (int i = 0; i < 500; ++i)
    EXPECT_THAT(floats_of(answers[i].get().at("y")), Each(((i + 1) * 3) + (i * 3)));
}

TEST_F(Library, AnswersOutliveThePipeline) {
  std::future<Tensors> future = Pipeline(fixture("forms/factory.so"), {.stages = 3}).submit(request);
  EXPECT_TRUE(same(future.get(), answer));
}

TEST_F(Library, TakesAnUnalignedInput) {
  const Tensor& data = request.at("data");
  const auto room = std::make_shared<std::vector<float>>(data.size() + 1);
  std::ranges::copy(data.values<float>(), room->begin() + 1);
  const Tensor shifted(data.type(), data.shape(), {room, room->data() + 1});
  EXPECT_TRUE(same(Pipeline(fixture("forms/model")).run({{"data", shifted}}), answer));
}

TEST_F(Library, NoRequestSeesTwoSetsOfParams) {
  Pipeline pipeline(fixture("forms/factory.so"));
  std::atomic<int> answered = 0;
  const auto ask = [&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++answered) {
      const Tensors outputs = pipeline.run(request);
      EXPECT_TRUE(same(outputs, answer) || same(outputs, retrained_answer));
    }
  };
  const std::jthread first(ask);
  const std::jthread second(ask);
  for (int round = 0; round < 20 || answered < 100; ++round) {
    std::future<Tensors> earlier = pipeline.submit(request);
    pipeline.load_params("stage0", retrained);
    EXPECT_TRUE(same(pipeline.run(request), retrained_answer));
    EXPECT_TRUE(same(earlier.get(), answer));
    pipeline.set_params("stage0", sluice::read_tensors(fixture("forms/weights.npz")));
  }
}

TEST_F(Library, EachStageTakesItsShareOfAParamsFileAndExportsIt) {
  Pipeline pipeline(fixture("forms/model"), {.stages = 3});
  for (const sluice::StageInfo& stage : pipeline.stages()) {
    EXPECT_EQ(stage.params.size(), 2);
    pipeline.load_params(stage.name, retrained);
  }
  for (const sluice::Format format : {sluice::Format::kBundle, sluice::Format::kTvm}) {
    fs::remove_all(folder);
    pipeline.export_to(folder, format);
    EXPECT_TRUE(same(Pipeline(folder).run(request), retrained_answer));
  }
}

TEST_F(Library, ParamGroupsNameStagesAlsoAfterAnExport) {
  Pipeline(fixture("three_stage/plain")).export_to(folder);
  Pipeline pipeline(folder);
  pipeline.set_params("offsets", {{"p0", filled(12)}});  // it was 2
  EXPECT_THAT(floats_of(pipeline.run({{"data_0", filled(0)}, {"data_1", filled(0)}}).at("output_0")),
              Each(46));
}

TEST_F(Library, BadParamsLeaveTheOldOnes) {
  Pipeline pipeline(fixture("forms/model"));
  Tensors some = sluice::read_tensors(retrained);
  some.erase("p3");
  sluice::write_tensors(folder / "some.params", some);
  EXPECT_THAT([&] { pipeline.load_params("stage0", folder / "some.params"); },
              fails_with("weight 'p3' is missing"));
  some["p3"] = filled(1);
  EXPECT_THAT([&] { pipeline.set_params("stage0", some); }, fails_with("weight 'p3' is FP32 [3, 3], but"));
  EXPECT_THAT([&] { pipeline.set_params("stage0", {{"p33", filled(1)}}); }, fails_with("no weight 'p33'"));
  EXPECT_THAT([&] { pipeline.set_params("stag0", {}); }, fails_with("did you mean 'stage0'"));
  EXPECT_TRUE(same(pipeline.run(request), answer));
}

TEST_F(Library, AFailedRequestThrowsFromItsFutureAlone) {
  Pipeline pipeline(fixture("division/model"), {.devices = {"cpu"}});
  const auto divide = [&](std::int32_t by) {
    const auto all = [](std::int32_t value) { return Tensor({64, 64}, std::vector(4096, value)); };
    return pipeline.submit({{"x", all(12)}, {"y", all(by - 1)}});
  };
  std::future<Tensors> by_zero = divide(0);
  const Tensor quotients = divide(4).get().at("output_0");
  EXPECT_EQ(std::ranges::count(quotients.values<std::int32_t>(), 3), 4096);
  try {
    by_zero.get();
    ADD_FAILURE() << "it was answered";
  } catch (const sluice::Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr("division by zero"));
  }
}

TEST_F(Library, ARequestEndsWithItsAnswerOrWithTheCodeOfItsError) {
  using sluice::ErrorCode;
  Pipeline pipeline(fixture("forms/model"));
  const auto result_of = [&](const Tensors& inputs, const sluice::RequestOptions& options) {
    const auto ended = std::make_shared<std::promise<sluice::Result>>();
    pipeline.submit(inputs, options, [ended](sluice::Result result) { ended->set_value(std::move(result)); });
    return ended->get_future().get();
  };
  const auto has_code = [](ErrorCode code) { return testing::Property(&sluice::Error::code, code); };
  const auto now = std::chrono::steady_clock::now();
  const std::stop_source stop;
  const sluice::RequestOptions patient{.deadline = now + std::chrono::hours(1), .stop = stop.get_token()};
  EXPECT_TRUE(same(result_of(request, patient).outputs, answer));
  EXPECT_THAT(result_of(request, {.deadline = now}).error, testing::Optional(has_code(ErrorCode::kDeadline)));
  stop.request_stop();
  EXPECT_THAT(result_of(request, patient).error, testing::Optional(has_code(ErrorCode::kCancelled)));
  EXPECT_THAT([&] { result_of({}, {}); }, testing::Throws<sluice::Error>(has_code(ErrorCode::kInvalid)));
}

TEST_F(Library, RequestsThatAreStoppedAtAnyMomentHarmNoOther) {
  Pipeline pipeline(fixture("forms/model"), {.stages = 2});
  for (int round = 0; round < 100; ++round) {
    const std::stop_source stop;
    std::future<Tensors> stopped = pipeline.submit(request, {.stop = stop.get_token()});
    std::future<Tensors> kept = pipeline.submit(request);
    std::this_thread::sleep_for(std::chrono::microseconds(round * 5));
    stop.request_stop();
    EXPECT_TRUE(same(kept.get(), answer));
    try {
      EXPECT_TRUE(same(stopped.get(), answer));
    } catch (const sluice::Error& error) {
      EXPECT_EQ(error.code(), sluice::ErrorCode::kCancelled);
    }
  }
}

TEST_F(Library, ASequenceEqualsALoopThatPassesTheStateItself) {
  Pipeline plain(fixture("cell/model"));
  Pipeline keeping(fixture("cell/model"), {.stages = 2, .state = {{"h", "output_1"}}});
  const auto x_of = [](int step) { return Tensor({1, 8}, std::vector(8, static_cast<float>(step % 5) - 1)); };
  std::vector<std::future<Tensors>> answers;
  answers.reserve(20);
  for (int step = 0; step < 20; ++step)  // it is left open
    answers.push_back(keeping.submit({{"x", x_of(step)}}, {.sequence = {.id = "a", .start = step == 0}}));
  Tensor state({1, 8}, std::vector<float>(8));
  for (int step = 0; step < 20; ++step) {
    Tensors wanted = plain.run({{"x", x_of(step)}, {"h", state}});
    state = wanted.extract("output_1").mapped();
    EXPECT_TRUE(same(answers[step].get(), wanted)) << step;
  }
  EXPECT_THAT([&] { keeping.run({{"x", x_of(0)}}, {.sequence = {.id = "b"}}); }, fails_with("is not open"));
}

TEST_F(Library, NamesWhatIsWrong) {
  Pipeline pipeline(example("pipeline.yaml"));
  EXPECT_THAT([&] { pipeline.submit({{"data_0", filled(1)}}); }, fails_with("input 'data_1' is missing"));
  EXPECT_THAT([&] { pipeline.export_to(folder, sluice::Format::kTvm); }, fails_with("not a TVM model"));
  EXPECT_THAT([] { Pipeline("absent.so"); }, fails_with("absent.so"));
  EXPECT_THAT([] { Tensor({2, 2}, std::vector{1.0F}); }, fails_with("has 4 elements, but 1"));
  EXPECT_THAT([] { filled(1).values<std::int64_t>(); }, fails_with("holds FP32, not INT64"));
}

}  // namespace
