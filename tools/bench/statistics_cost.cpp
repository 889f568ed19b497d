// Prints the CPU seconds that the always-on statistics take for one request through two stages. Another
// thread reads them all a hundred times a second meanwhile, which is far more often than any dashboard does.
#include <atomic>
#include <ctime>
#include <thread>

#include "scheduler/meter.h"
#include "server/statistics.h"
#include "tensor/tensor.h"

int main() try {
  using namespace sluice;
  constexpr std::uint64_t kRequests = 2'000'000;
  const Tensor tensor = Tensor::allocate(DataType::kFloat32, {1, 3, 224, 224});
  std::array<Meter, 2> meters;
  ModelStatistics statistics;
  std::atomic<std::uint64_t> seen = 0;
  const std::jthread reader([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      StageCounters counters;
      for (Meter& meter : meters) meter.add_to(counters);
      seen += counters.runs + meters[0].history().runs.size() + statistics.read().rows;
    }
  });

  const std::clock_t began = std::clock();
  for (std::uint64_t request = 0; request < kRequests; ++request) {
    const Clock::time_point arrived = Clock::now();
    for (Meter& meter : meters) {
      Run run{.request = request, .queued = Clock::now(), .began = Clock::now()};
      meter.begin_run(run.began, run.began - run.queued);
      run.bytes_in = payload_bytes(tensor);
      run.bytes_out = payload_bytes(tensor);
      run.ended = Clock::now();
      meter.end_run(run, run.ended);
    }
    statistics.record({.latency = Clock::now() - arrived, .batch_rows = 1});
  }
  fmt::println("{}", static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC / kRequests);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
