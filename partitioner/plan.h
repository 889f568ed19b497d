#pragma once

#include "engines/engine.h"
#include "partitioner/memory_limits.h"
#include "pipeline/independent_rows.h"
#include "profiler/sample.h"

namespace sluice {

// The network between this host and another.
struct Network {
  double bytes_per_second = 1e9 / 8;
  Clock::duration delay = std::chrono::microseconds(200);  // one way
};

// What a host that is up has said and shown.
struct HostFacts {
  Device device;
  std::size_t cores = 0;
  std::uint64_t memory_bytes = 0;
  Speed speed;
  Network network;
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

  MemoryLimits memory;
  std::vector<HostFacts> hosts;
  std::optional<double> bytes_per_second;  // to every host, whatever was measured
  std::optional<Clock::duration> delay;
  std::optional<double> tolerance;  // of every output, as a share of its largest value
  std::filesystem::path samples;    // a folder of real requests
  bool has_memory_limit = false;    // on the process that will run it
  bool runs_the_plan = true;        // false if the plan is only written or shown

  bool asks_for_cuts() const { return stages.value_or(1) > 1 || !cuts.empty(); }
  bool sets_limits() const {
    return max_latency || max_batch.value_or(1) > 1 || !replicas || !memory.empty();
  }
};

// The outcome of running the stages and the uncut model on one sample.
struct Check {
  double largest_difference = 0;
  std::vector<std::string> random_outputs;  // only their types and ranks were compared
  std::string gpu_difference;  // how the outputs differ, if they match only on cores and as written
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

// What came of a tolerance.
struct Lowering {
  double tolerance = 0;
  std::size_t samples = 0;  // that the search ran
  std::size_t held_out = 0;
  double error = 0;
  double held_out_error = 0;
  double gain = 1;  // over the fastest plan that lowers nothing
};

std::string describe_lowering(const Lowering& lowering);

// Reads a share above 0 and below 1.
double parse_tolerance(std::string_view text);

struct Plan {
  Pipeline pipeline;  // every stage has a device
  std::string reason;
  std::optional<Forecast> forecast;
  std::optional<Check> check;
  RowProof rows;
  std::optional<Lowering> lowering;
};

}  // namespace sluice
