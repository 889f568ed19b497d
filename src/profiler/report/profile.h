#pragma once

#include "profiler/report/summary.h"
#include "scheduler/history.h"

namespace sluice {

struct StageProfile {
  std::string name;
  std::vector<Device> devices;
  double rate = 0;      // requests a second
  double capacity = 0;  // requests a second if the stage never lacked work or cores; 0 if it has not run
  Summary service_ms;   // the time of one run
  Summary queue_ms;     // the wait for a replica
  Summary transfer_ms;  // moving a run's tensors to a GPU or a host and back; overlaps other runs
  double busy = 0;      // busy, starved and blocked are shares of the replicas' time
  double starved = 0;
  double blocked = 0;
  double queue_depth = 0;  // the mean number of runs waiting
  double bytes_in = 0;     // bytes_in and bytes_out are means for one run
  double bytes_out = 0;
  std::uint64_t weight_bytes = 0;
  std::uint64_t working_bytes = 0;
};

struct Profile {
  std::size_t concurrency = 0;  // 0 unless the load fixed the requests in flight
  double offered_rate = 0;      // 0 unless the load fixed the requests a second
  std::size_t batch = 1;        // the requests in each run
  std::uint64_t requests = 0;
  std::uint64_t unfinished = 0;  // requests given up on; their latency so far is counted
  double throughput = 0;         // requests a second
  Summary latency_ms;
  std::vector<StageProfile> stages;
  History history;

  // The stage with the least capacity.
  const StageProfile& bottleneck() const;
};

inline double milliseconds_of(Clock::duration duration) {
  return 1000 * seconds_of(duration);
}

// Profiles the time from `begin` to `end`, or the latest part of it that the history still holds.
std::vector<StageProfile> profile_stages(const History& history, Clock::time_point begin,
                                         Clock::time_point end, std::size_t batch);

// Profiles the last few seconds of the history. Latency is from the first stage's queue to the last's end.
Profile recent_profile(History history, Clock::duration span = std::chrono::seconds(5));

// Says what limits the rate, and what to do about it, in a sentence or two.
std::string advise(const Profile& profile);

}  // namespace sluice
