#pragma once

#include <string>
#include <utility>
#include <vector>

#include "base/histogram.h"
#include "base/spin_lock.h"
#include "scheduler/history.h"

namespace sluice {

// Totals over all of a stage's replicas. A replica is always busy, starved or blocked.
struct StageCounters {
  std::string name;
  std::vector<Device> devices;
  std::vector<Device> lost_devices;  // those of them that are not available just now
  std::uint64_t runs = 0;
  Clock::duration busy{};     // in runs that have ended
  Clock::duration starved{};  // waiting for an earlier stage, or for a request
  Clock::duration blocked{};  // waiting while later stages hold every credit
  Clock::duration queued{};   // of the requests, waiting for a replica
  Histogram<kSecondsBuckets> run_seconds;

  std::size_t queue_depth = 0;
};

inline constexpr std::size_t kKeptRuns = 512;  // for each replica

// Where one replica's time goes. It is busy while any run is open. Thread-safe.
class Meter {
 public:
  Meter() { latest_.reserve(kKeptRuns); }

  void begin_run(Clock::time_point now, Clock::duration queued) {
    const Lock lock(mutex_);
    if (open_runs_++ == 0) enter(&StageCounters::busy, now);
    totals_.queued += queued;
  }

  // Of runs that overlap, each is charged the time since the last one ended.
  void end_run(Run run, Clock::time_point now) {
    const Lock lock(mutex_);
    run.began = std::max(run.began, last_end_);
    last_end_ = run.ended = std::max(run.ended, run.began);
    ++totals_.runs;
    totals_.run_seconds.add(seconds_of(run.ended - run.began));
    const State idle = run.then_blocked ? &StageCounters::blocked : &StageCounters::starved;
    enter(--open_runs_ > 0 ? &StageCounters::busy : idle, now);
    if (latest_.size() < kept_runs_) {
      latest_.push_back(run);
    } else {
      complete_since_ = std::exchange(latest_[oldest_], run).ended;
      oldest_ = oldest_ + 1 < latest_.size() ? oldest_ + 1 : 0;
    }
  }

  // In place of end_run, for a request that had failed already or was stopped. It would make the stage look
  // faster.
  void end_without_run(Clock::time_point now) {
    const Lock lock(mutex_);
    enter(--open_runs_ > 0 ? &StageCounters::busy : &StageCounters::starved, now);
  }

  History::Replica history() {
    const Lock lock(mutex_);
    History::Replica history{.complete_since = complete_since_,
                             .running_since = state_ == &StageCounters::busy ? since_ : kNever};
    history.runs.resize(latest_.size());
    std::ranges::rotate_copy(latest_, latest_.begin() + static_cast<std::ptrdiff_t>(oldest_),
                             history.runs.begin());
    return history;
  }

  void add_to(StageCounters& stage) {
    const Lock lock(mutex_);
    if (state_ != &StageCounters::busy) enter(state_, Clock::now());
    for (const State part :
         {&StageCounters::busy, &StageCounters::starved, &StageCounters::blocked, &StageCounters::queued}) {
      stage.*part += totals_.*part;
    }
    stage.runs += totals_.runs;
    stage.run_seconds.merge(totals_.run_seconds);
  }

  void reset(std::size_t kept_runs) {
    const Lock lock(mutex_);
    enter(&StageCounters::starved, Clock::now());
    totals_ = {};
    latest_.clear();
    oldest_ = 0;
    kept_runs_ = kept_runs;
    latest_.reserve(kept_runs_);
    complete_since_ = since_;
  }

 private:
  using State = Clock::duration StageCounters::*;

  void enter(State next, Clock::time_point now) SLUICE_REQUIRES(mutex_) {
    now = std::max(now, since_);  // a reader may have read the clock later than the stage thread
    totals_.*state_ += now - since_;
    state_ = next;
    since_ = now;
  }

  SpinLock mutex_;
  StageCounters totals_ SLUICE_GUARDED_BY(mutex_);
  State state_ SLUICE_GUARDED_BY(mutex_) = &StageCounters::starved;
  Clock::time_point since_ SLUICE_GUARDED_BY(mutex_) = Clock::now();
  std::size_t open_runs_ SLUICE_GUARDED_BY(mutex_) = 0;
  Clock::time_point last_end_ SLUICE_GUARDED_BY(mutex_);
  std::vector<Run> latest_ SLUICE_GUARDED_BY(mutex_);  // a ring, once it is full
  std::size_t oldest_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::size_t kept_runs_ SLUICE_GUARDED_BY(mutex_) = kKeptRuns;
  Clock::time_point complete_since_ SLUICE_GUARDED_BY(mutex_) = Clock::now();
};

}  // namespace sluice
