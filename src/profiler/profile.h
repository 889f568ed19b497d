#pragma once

#include "scheduler/scheduler.h"

namespace sluice {

struct LatencySummary {
  double mean = 0;
  double median = 0;
  double min = 0;
  double max = 0;
  double deviation = 0;
  double p99 = 0;
};

struct StageProfile {
  std::string name;
  std::vector<Device> devices;
  double service_ms = 0;  // the mean time of one run
  double queue_ms = 0;    // the mean wait for a replica
  double capacity = 0;    // requests a second, if it never lacked work
  double busy = 0;        // the share of its replicas' time, from 0 to 1
};

struct Profile {
  std::size_t concurrency = 0;
  std::uint64_t requests = 0;
  double throughput = 0;  // requests a second
  LatencySummary latency_ms;
  std::vector<StageProfile> stages;

  const StageProfile& bottleneck() const;
};

struct LoadOptions {
  std::chrono::duration<double> duration{};
  std::size_t concurrency = 0;  // 0 means two requests for each worker; the scheduler must have room for it
};

// Warms up, then keeps a fixed number of requests in flight and measures. Throws the first request's error.
Profile profile(Scheduler& scheduler, const std::vector<Tensor>& inputs, const LoadOptions& options);

}  // namespace sluice
