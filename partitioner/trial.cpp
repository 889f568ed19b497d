#include "partitioner/trial.h"

#include <algorithm>

#include "profiler/load.h"
#include "runtime/launch.h"

namespace sluice {

Trial run_trial(const Subject& subject, const Pipeline& pipeline, double expected_latency) {
  constexpr double kLatenciesInTrial = 200;
  const Baseline& baseline = subject.baseline();
  const auto running = launch(pipeline, kLoadQueueLimit);
  Trial trial;
  if (subject.cutter() != nullptr) trial.check = baseline.check(pipeline, *running, *subject.cutter());
  const Profile profile = profile_closed_loop(
      *running, {arrange_inputs(pipeline.signature, baseline.sample().inputs),
                 duration_of(std::clamp(kLatenciesInTrial * expected_latency, 0.02, 1.0)), pipeline.batch});
  trial.rate = profile.throughput;
  trial.bottleneck = profile.bottleneck().name;
  std::vector<double> ends;
  for (const StageProfile& stage : profile.stages) {
    double begin = 0;
    for (const std::size_t producer : profile.history.stages[ends.size()].producers)
      begin = std::max(begin, ends[producer]);
    ends.push_back(begin + ((stage.service_ms.median + stage.transfer_ms.median) / 1000));
    trial.least_seconds.push_back(stage.service_ms.min / 1000);
  }
  trial.latency = std::ranges::max(ends);
  return trial;
}

}  // namespace sluice
