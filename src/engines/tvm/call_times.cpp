#include "engines/tvm/call_times.h"

#include <algorithm>

#include "core/clock.h"
#include "core/thread.h"
#include "engines/tvm/executor.h"

namespace sluice::tvm {
namespace {

constexpr std::size_t kLeastRuns = 5;
constexpr std::size_t kMostRuns = 100;
constexpr std::chrono::milliseconds kMeasuringTime{1500};

}  // namespace

// Within whole runs, so that each kernel finds the caches as it will. Noise only adds, hence a low quantile.
std::vector<double> time_calls(const TvmStage& stage, const std::vector<Tensor>& inputs,
                               const Device& device) {
  GraphExecutor executor(stage, {.cpus = device.cpus()});
  std::vector<std::vector<double>> samples(stage.graph().nodes.size());
  const auto time_call = [&](std::size_t node, const std::function<void()>& call) {
    const Clock::time_point began = Clock::now();
    call();
    samples[node].push_back(seconds_of(Clock::now() - began));
  };
  const Clock::time_point deadline = Clock::now() + kMeasuringTime;
  call_pinned(device.cpus().front(), [&] {  // the thread takes its workspace along
    for (std::size_t run = 0; run < kLeastRuns || (run < kMostRuns && Clock::now() < deadline); ++run) {
      executor.observe(inputs, time_call);
    }
  });
  std::vector<double> seconds;
  for (std::vector<double>& own : samples) {
    std::ranges::sort(own);
    seconds.push_back(own.empty() ? 0 : own[own.size() / 4]);
  }
  return seconds;
}

}  // namespace sluice::tvm
