#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "core/clock.h"
#include "core/error.h"
#include "core/histogram.h"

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

// Since the model's name was first served. Reloading does not reset them, as clients subtract readings.
struct ModelCounters {
  std::array<Tally, kOutcomeNames.size()> requests;  // by outcome

  // Of the requests that succeeded.
  std::uint64_t rows = 0;
  Clock::duration queued{};  // all of their time that no stage ran them
  Clock::duration computed{};
  Histogram<kSecondsBuckets> latency_seconds;
  Histogram<kSecondsBuckets> queue_seconds;
  std::chrono::system_clock::time_point last_success;

  std::map<std::size_t, Tally> batches;  // by their rows
  Histogram<kRowsBuckets> batch_rows;

  const Tally& with(Outcome outcome) const { return requests.at(static_cast<std::size_t>(outcome)); }
};

// Thread-safe. A reading is of one moment.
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
  mutable std::mutex mutex_;
  ModelCounters counters_;
};

}  // namespace sluice
