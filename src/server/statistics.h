#pragma once

#include <map>
#include <optional>

#include "base/clock.h"
#include "base/error.h"
#include "base/histogram.h"
#include "base/mutex.h"

namespace sluice {

// How a request ended.
enum class Outcome : std::uint8_t { kOk, kInvalid, kRefused, kExpired, kCancelled, kFailed };
inline constexpr std::array<std::string_view, 6> kOutcomeNames{"ok",      "invalid",   "refused",
                                                               "expired", "cancelled", "failed"};

Outcome outcome_of(ErrorCode code);

struct Tally {
  std::uint64_t count = 0;
  Clock::duration time{};

  void add(Clock::duration one) {
    ++count;
    time += one;
  }
};

// Counts since the model's name was first served. A reload keeps them, as clients subtract readings.
struct ModelCounters {
  std::array<Tally, kOutcomeNames.size()> requests;  // by outcome

  // From `rows` to `last_success`, only the requests that succeeded count.
  std::uint64_t rows = 0;
  Clock::duration queued{};  // the requests' time during which no stage ran them
  Clock::duration computed{};
  Histogram<kSecondsBuckets> latency_seconds;
  Histogram<kSecondsBuckets> queue_seconds;
  std::chrono::system_clock::time_point last_success;

  std::map<std::size_t, Tally> batches;  // by their rows
  Histogram<kRowsBuckets> batch_rows;

  const Tally& with(Outcome outcome) const { return requests.at(static_cast<std::size_t>(outcome)); }
};

// One model's counters. Thread-safe; `read` returns a consistent snapshot.
class ModelStatistics {
 public:
  struct Request {
    Outcome outcome = Outcome::kOk;
    Clock::duration latency{};
    Clock::duration computed{};
    std::size_t rows = 1;
    std::optional<std::size_t> batch_rows;  // for one member of each batch
  };

  void record(const Request& request);
  ModelCounters read() const;

 private:
  mutable Mutex mutex_;
  ModelCounters counters_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace sluice
