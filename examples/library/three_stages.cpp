// Builds the three-stage example in code, streams requests through it, changes a weight, and exports it.
// Usage: three-stages configs/three-stage BUNDLE

#include <sluice/sluice.h>

#include <iostream>

namespace {

sluice::Tensor filled(float value) {
  return {{3, 3}, std::vector<float>(9, value)};
}

void print(const sluice::Tensors& outputs) {
  std::cout << outputs.at("result").values<float>().front() << '\n';
}

void run_example(const std::filesystem::path& models, const std::filesystem::path& bundle) {
  sluice::PipelineDescription description;
  description.stages = {{.name = "first", .model = models / "first.onnx", .inputs = {{"data_0", "input.x"}}},
                        {.name = "second",
                         .model = models / "second.onnx",
                         .inputs = {{"data_0", "first.0"}, {"data_1", "input.y"}}},
                        {.name = "third",
                         .model = models / "third.onnx",
                         .inputs = {{"data_0", "second.0"}, {"data_1", "first.1"}}}};
  description.outputs = {{"result", "third.0"}};
  sluice::Pipeline pipeline(description);

  std::vector<std::future<sluice::Tensors>> answers;
  for (const float x : {1.0F, 2.0F, 3.0F})
    answers.push_back(pipeline.submit({{"x", filled(x)}, {"y", filled(0)}}));
  for (auto& answer : answers) print(answer.get());

  pipeline.set_params("third", {{"three", sluice::Tensor({}, std::vector{10.0F})}});
  pipeline.export_to(bundle);
  print(sluice::Pipeline(bundle).run({{"x", filled(1)}, {"y", filled(0)}}));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::invalid_argument("usage: three-stages MODELS BUNDLE");
    run_example(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
