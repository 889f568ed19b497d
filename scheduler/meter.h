#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/device.h"
#include "core/histogram.h"

namespace sluice {

// Totals over all of a stage's replicas. A replica is always busy, starved or blocked.
struct StageCounters {
  std::string name;
  std::vector<Device> devices;
  std::uint64_t runs = 0;
  Clock::duration busy{};     // in runs that have ended
  Clock::duration starved{};  // waiting for an earlier stage, or for a request
  Clock::duration blocked{};  // waiting while later stages hold every credit
  Clock::duration queued{};   // of the requests, waiting for a replica
  Histogram<kSecondsBuckets> run_seconds;

  std::size_t queue_depth = 0;
  Clock::duration longest_open_run{};
};

// Where one replica's time goes. Its worker writes, and any thread may read.
class Meter {
 public:
  void begin_run(Clock::time_point now, Clock::duration queued) {
    const std::scoped_lock lock(mutex_);
    enter(&StageCounters::busy, now);
    totals_.queued += queued;
  }

  void end_run(Clock::time_point now, bool blocked) {
    const std::scoped_lock lock(mutex_);
    ++totals_.runs;
    totals_.run_seconds.add(seconds_of(now - since_));
    enter(blocked ? &StageCounters::blocked : &StageCounters::starved, now);
  }

  void add_to(StageCounters& stage) {
    const std::scoped_lock lock(mutex_);
    if (state_ == &StageCounters::busy) {
      stage.longest_open_run = std::max(stage.longest_open_run, Clock::now() - since_);
    } else {
      enter(state_, Clock::now());
    }
    for (const State part :
         {&StageCounters::busy, &StageCounters::starved, &StageCounters::blocked, &StageCounters::queued}) {
      stage.*part += totals_.*part;
    }
    stage.runs += totals_.runs;
    stage.run_seconds.merge(totals_.run_seconds);
  }

  void reset() {
    const std::scoped_lock lock(mutex_);
    enter(&StageCounters::starved, Clock::now());
    totals_ = {};
  }

 private:
  using State = Clock::duration StageCounters::*;

  void enter(State next, Clock::time_point now) {
    now = std::max(now, since_);  // a reader may have read the clock later than the worker
    totals_.*state_ += now - since_;
    state_ = next;
    since_ = now;
  }

  std::mutex mutex_;
  StageCounters totals_;
  State state_ = &StageCounters::starved;
  Clock::time_point since_ = Clock::now();
};

}  // namespace sluice
