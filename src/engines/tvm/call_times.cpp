#include <algorithm>

#include "base/clock.h"
#include "engines/tvm/gpu_graph.h"
#include "engines/tvm/parts.h"
#include "platform/affinity.h"

namespace sluice::tvm {
namespace {

constexpr std::size_t kLeastRuns = 5;
constexpr std::size_t kMostRuns = 100;
constexpr std::chrono::milliseconds kMeasuringTime{1500};

using CallSamples = std::vector<std::vector<double>>;  // seconds, by node

void repeat_run(const std::function<void()>& run) {
  const Clock::time_point deadline = Clock::now() + kMeasuringTime;
  for (std::size_t done = 0; done < kLeastRuns || (done < kMostRuns && Clock::now() < deadline); ++done)
    run();
}

double seconds_on_host(const std::function<void()>& call) {
  const Clock::time_point began = Clock::now();
  call();
  return seconds_of(Clock::now() - began);
}

// Kernels are timed in whole runs, so they find the caches as they will. Noise only adds, hence a low
// quantile.
std::vector<double> typical_seconds(CallSamples samples) {
  std::vector<double> seconds;
  for (std::vector<double>& own : samples) {
    std::ranges::sort(own);
    seconds.push_back(own.empty() ? 0 : own[own.size() / 4]);
  }
  return seconds;
}

}  // namespace

std::vector<double> time_calls_on_cpus(const Graph& graph, const Device& device,
                                       const std::function<void(const CallObserver&)>& run) {
  CallSamples samples(graph.nodes.size());
  const auto time_call = [&](std::size_t node, const std::function<void()>& call) {
    samples[node].push_back(seconds_on_host(call));
  };
  // The pinned thread's workspace is freed when that thread ends.
  call_pinned(device.cpus().front(), [&] { repeat_run([&] { run(time_call); }); });
  return typical_seconds(std::move(samples));
}

std::vector<double> time_calls_on_gpu(const TvmStage& stage, const std::vector<Tensor>& inputs,
                                      const Device& device) {
  const Graph& graph = stage.graph();
  GpuGraph executor(stage, stage.all_inputs(), device);
  gpu::Stream& stream = *executor.streams()->compute;
  CallSamples samples(graph.nodes.size());
  repeat_run([&] {
    std::map<std::size_t, gpu::Interval> intervals;
    executor.observe(inputs, [&](std::size_t node, const std::function<void()>& call) {
      if (graph.nodes[node].is_kernel() && graph.device_type_of(graph.nodes[node]) == kDLCPU) {
        samples[node].push_back(seconds_on_host(call));
        return;
      }
      intervals[node].began = stream.record();
      call();
      intervals[node].ended = stream.record();
    });
    for (const auto& [node, interval] : intervals) samples[node].push_back(interval.seconds());
  });
  return typical_seconds(std::move(samples));
}

}  // namespace sluice::tvm
