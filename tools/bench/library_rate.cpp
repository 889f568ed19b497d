// The three-stage example under load, through the public library.

#include <sluice/sluice.h>

#include <CLI/CLI.hpp>

#include "tools/bench/example_load.h"
#include "tools/bench/result.h"

namespace {

int time_library(int argc, char** argv) {
  std::string source;
  double seconds = 1;
  CLI::App app("The three-stage example under load, through Sluice's library");
  app.add_option("source", source)->required();
  app.add_option("--seconds", seconds);
  CLI11_PARSE(app, argc, argv);

  sluice::Pipeline pipeline(source);
  const sluice::Shape shape{3, 3};
  std::array<std::future<sluice::Tensors>, bench::kInFlight> answers;
  sluice::Tensors inputs;
  const std::array slots{&inputs["data_0"], &inputs["data_1"]};
  const auto send = [&](std::size_t request) {
    for (std::size_t input = 0; input < slots.size(); ++input) {
      const bench::Matrix values = bench::example_input(request, input);
      *slots[input] =
          sluice::Tensor::copy_of(sluice::DataType::kFloat32, shape, values.data(), values.size());
    }
    answers[request % answers.size()] = pipeline.submit(inputs);
  };
  const auto receive = [&](std::size_t request) {
    bench::check_answer(request, answers[request % answers.size()].get().begin()->second.values<float>());
  };
  bench::print_result(bench::example_rate(seconds, send, receive));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run_main(time_library, argc, argv);
}
