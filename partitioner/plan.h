#pragma once

#include "pipeline/independent_rows.h"
#include "profiler/sample.h"

namespace sluice {

// The network between this host and each of the others.
struct Network {
  double bytes_per_second = 1e9 / 8;
  Clock::duration delay = std::chrono::microseconds(200);  // one way
};

struct PartitionOptions {
  std::vector<Device> devices;  // none means every usable core and GPU
  std::optional<std::size_t> stages;
  std::vector<std::string> cuts;
  SampleHints sample;
  std::optional<Clock::duration> max_latency;  // for one request, without time in queues
  std::optional<std::size_t> max_batch;        // by default 1, or a pipeline's own
  bool replicas = true;
  bool contiguous = false;
  std::vector<Device> spare_devices;  // the cores to use where none are named; by default every usable one

  Network network;
  bool runs_the_plan = true;  // false if the plan is only written or shown

  bool asks_for_cuts() const { return stages.value_or(1) > 1 || !cuts.empty(); }
  bool sets_limits() const { return max_latency || max_batch.value_or(1) > 1 || !replicas; }
};

// The outcome of running the stages and the uncut model on one sample.
struct Check {
  double largest_difference = 0;
  std::vector<std::string> random_outputs;  // only their types and ranks were compared
  std::string gpu_difference;               // how the GPU's outputs differ, if they match only on the CPU
};

struct Forecast {
  double rate = 0;     // requests a second
  double latency = 0;  // in seconds, without waiting in queues
  std::string bottleneck;
  double gap = 0;      // by the measured costs, no plan within the limits is faster by more than this share
  bool timed = false;  // whether the plan has run under load, and is not only a sum of its nodes' times

  double lower_bound() const { return 1 / rate / (1 + gap); }  // seconds for each request
};

std::string describe_forecast(const Forecast& forecast);

struct Plan {
  Pipeline pipeline;  // every stage has a device
  std::string reason;
  std::optional<Forecast> forecast;
  std::optional<Check> check;
  RowProof rows;
};

}  // namespace sluice
