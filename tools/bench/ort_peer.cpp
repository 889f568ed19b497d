// Plain ONNX Runtime under load, for `make bench`. Prints its rate and peak memory as JSON.

#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_session_options_config_keys.h>
#include <sched.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <barrier>
#include <chrono>
#include <numeric>
#include <random>
#include <span>
#include <thread>

#include "tools/bench/result.h"

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kWarmUpRuns = 3;

struct Options {
  std::string library;
  std::string model;
  std::vector<int> cpus;
  bool replicas = false;
  bool flush_underflow = false;
  bool load_only = false;
  std::vector<std::int64_t> shape;
  double seconds = 1;
};

// NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet
void load_onnx_runtime(const std::string& file) {
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  void* library = dlopen(file.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) throw std::runtime_error(dlerror());
  Ort::InitApi(reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()->GetApi(ORT_API_VERSION));
}
// NOLINTEND(concurrency-mt-unsafe)

void pin_this_thread(int cpu) {
  cpu_set_t mask{};
  CPU_SET(cpu, &mask);
  if (sched_setaffinity(0, sizeof mask, &mask) != 0) throw std::runtime_error("cannot pin a thread");
}

// Replicas are callers of one single-threaded session, so they share its weights: their best setting.
Ort::SessionOptions session_options(const Options& options) {
  Ort::SessionOptions session;
  session.SetIntraOpNumThreads(options.replicas ? 1 : static_cast<int>(options.cpus.size()));
  if (options.flush_underflow)
    session.AddConfigEntry(kOrtSessionOptionsConfigSetDenormalAsZero, "1");  // callers inherit it
  if (!options.replicas && options.cpus.size() > 1) {
    std::string affinities;  // counted from 1, for all but the caller
    for (const int cpu : std::span(options.cpus).subspan(1)) affinities += std::to_string(cpu + 1) + ";";
    affinities.pop_back();
    session.AddConfigEntry(kOrtSessionOptionsConfigIntraOpThreadAffinities, affinities.c_str());
  }
  return session;
}

// As in Sluice's requests, no token is masked: that would time the CPU's underflow.
std::vector<Ort::Value> make_inputs(const Ort::Session& session, const std::vector<std::int64_t>& shape) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> unit;
  std::vector<Ort::Value> inputs;
  for (std::size_t i = 0; i < session.GetInputCount(); ++i) {
    const auto type = session.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetElementType();
    Ort::Value& value = inputs.emplace_back(
        Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(), type));
    const std::size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT) {
      std::generate_n(value.GetTensorMutableData<float>(), count, [&] { return unit(random); });
    } else if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64) {
      std::fill_n(value.GetTensorMutableData<std::int64_t>(), count, 1);
    } else {
      throw std::runtime_error("only float and int64 inputs are supported");
    }
  }
  return inputs;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), [](const std::string& name) { return name.c_str(); });
  return pointers;
}

// Each caller's rate.
std::vector<double> measure(const Options& options) {
  const Ort::Env env(ORT_LOGGING_LEVEL_ERROR);
  Ort::Session session(env, options.model.c_str(), session_options(options));
  if (options.load_only) return {0};
  const std::vector<Ort::Value> inputs = make_inputs(session, options.shape);
  const std::vector<std::string> input_names = session.GetInputNames();
  const std::vector<std::string> output_names = session.GetOutputNames();
  const std::vector<const char*> feeds = pointers_to(input_names);
  const std::vector<const char*> fetches = pointers_to(output_names);
  const auto run = [&] {
    session.Run(Ort::RunOptions(nullptr), feeds.data(), inputs.data(), feeds.size(), fetches.data(),
                fetches.size());
  };

  std::vector<double> rates(options.replicas ? options.cpus.size() : 1);
  std::barrier warm(std::ssize(rates));
  const auto call = [&](std::size_t caller) {
    pin_this_thread(options.cpus[caller]);
    for (int i = 0; i < kWarmUpRuns; ++i) run();
    warm.arrive_and_wait();
    const Clock::time_point begin = Clock::now();
    std::chrono::duration<double> elapsed{};
    int runs = 0;
    for (; elapsed.count() < options.seconds; elapsed = Clock::now() - begin, ++runs) run();
    rates[caller] = runs / elapsed.count();
  };
  std::vector<std::jthread> callers;
  for (std::size_t caller = 0; caller < rates.size(); ++caller) callers.emplace_back(call, caller);
  callers.clear();
  return rates;
}

int run_peer(int argc, char** argv) {
  Options options;
  CLI::App app("Plain ONNX Runtime under load");
  app.add_option("model", options.model)->required();
  app.add_option("--library", options.library, "The libonnxruntime.so to load")->required();
  app.add_option("--cpus", options.cpus, "One thread on each")->delimiter(',')->required();
  app.add_flag("--replicas", options.replicas, "Each thread runs requests of its own");
  app.add_flag("--flush-underflow", options.flush_underflow);
  app.add_flag("--load-only", options.load_only);
  app.add_option("--shape", options.shape, "Of every input")->delimiter('x')->required();
  app.add_option("--seconds", options.seconds);
  CLI11_PARSE(app, argc, argv);
  load_onnx_runtime(options.library);
  const std::vector<double> rates = measure(options);
  bench::print_result(std::reduce(rates.begin(), rates.end()),
                      R"(, "slowest_caller": )" + std::to_string(std::ranges::min(rates)));
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run_main(run_peer, argc, argv);
}
