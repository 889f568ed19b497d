#include "server/statistics.h"

#include <bit>

namespace sluice {

Outcome outcome_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kOverloaded:
    case ErrorCode::kUnavailable: return Outcome::kRefused;
    case ErrorCode::kDeadline: return Outcome::kExpired;
    case ErrorCode::kCancelled: return Outcome::kCancelled;
    case ErrorCode::kInternal: return Outcome::kFailed;
    default: return Outcome::kInvalid;
  }
}

void ModelStatistics::record(const Request& request) {
  constexpr std::size_t kLargestExactBatch = 1024;  // clients choose the rows, so the map must be bounded
  const Lock lock(mutex_);
  counters_.requests.at(static_cast<std::size_t>(request.outcome)).add(request.latency);
  if (const std::size_t rows = request.batch_rows.value_or(0); rows > 0) {
    counters_.batches[rows <= kLargestExactBatch ? rows : std::bit_ceil(rows)].add(request.computed);
    counters_.batch_rows.add(static_cast<double>(rows));
  }
  if (request.outcome != Outcome::kOk) return;
  const Clock::duration computed = std::min(request.computed, request.latency);  // branches run at once
  counters_.rows += request.rows;
  counters_.computed += computed;
  counters_.queued += request.latency - computed;
  counters_.latency_seconds.add(seconds_of(request.latency));
  counters_.queue_seconds.add(seconds_of(request.latency - computed));
  counters_.last_success = std::chrono::system_clock::now();
}

ModelCounters ModelStatistics::read() const {
  const Lock lock(mutex_);
  return counters_;
}

}  // namespace sluice
