#pragma once

#include "deployment/deployment.h"
#include "deployment/padding_probe.h"
#include "deployment/request_limits.h"
#include "partitioner/partition.h"
#include "sites/local/launch.h"

namespace sluice {

// Waking a stage's thread, and then the network thread again, costs about this much.
inline constexpr std::chrono::microseconds kDefaultInlineBudget{30};

// All that a user says about one deployment. It is plain data, which a worker is sent.
struct ModelConfig {
  std::string name;
  ModelVersion version;
  std::filesystem::path source;
  PartitionOptions partition;
  SourceOptions opening;
  std::size_t queue = kDefaultQueueLimit;
  Clock::duration inline_budget = kDefaultInlineBudget;  // the longest worst case that runs inline
  std::optional<std::size_t> max_batch;                  // by default the pipeline's own
  bool warms_up = true;
  std::size_t max_in_flight = std::numeric_limits<std::size_t>::max();
  std::filesystem::path sample;  // a .npz with a real request
  Clock::duration max_batch_delay{};
  std::optional<Clock::duration> timeout;
  Clock::duration stuck_after = std::chrono::minutes(5);
  std::optional<std::uint64_t> max_memory;
  RequestLimits limits;
  PadValues pad;
  std::optional<SequenceLimits> sequences{std::in_place};  // without them, states are plain tensors
  std::optional<std::uint64_t> max_state;
  Classes classes;
  Location max_batch_where;
  std::optional<Location> where;  // absent if it is from no file
};

// Reads the value of `site`, "auto" or "worker", as an inline budget.
Clock::duration parse_site(std::string_view text);

// Bytes that are equal for two configs if their settings are, wherever those were written.
std::string settings_of(ModelConfig config);

}  // namespace sluice
