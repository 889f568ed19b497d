#pragma once

#include "profiler/report/summary.h"
#include "scheduler/history.h"

namespace sluice {

struct StageProfile {
  std::string name;
  std::vector<Device> devices;
  double rate = 0;      // requests a second
  double capacity = 0;  // likewise, if it never lacked work or its cores; 0 if it has not run
  Summary service_ms;   // of one run
  Summary queue_ms;     // the wait for a replica
  Summary transfer_ms;  // of a run's tensors, to a GPU or a host and back; this overlaps other runs
  double busy = 0;      // these three are shares of its replicas' time
  double starved = 0;
  double blocked = 0;
  double queue_depth = 0;  // the mean
  double bytes_in = 0;     // the means of one run
  double bytes_out = 0;
  std::uint64_t weight_bytes = 0;
  std::uint64_t working_bytes = 0;
};

struct Profile {
  std::size_t concurrency = 0;  // 0 unless it was fixed
  double offered_rate = 0;      // likewise
  std::size_t batch = 1;        // the requests in each run
  std::uint64_t requests = 0;
  std::uint64_t unfinished = 0;  // given up on, with the latency that they had by then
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

// Of the time from `begin` to `end`, or of as much of its end as the history holds.
std::vector<StageProfile> profile_stages(const History& history, Clock::time_point begin,
                                         Clock::time_point end, std::size_t batch);

// Of the last few seconds, from the history alone. Latency is from the first stage's queue to the last's end.
Profile recent_profile(History history);

}  // namespace sluice
