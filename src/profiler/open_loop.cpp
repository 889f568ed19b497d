#include <thread>

#include "profiler/load.h"

namespace sluice {
namespace {

constexpr double kMostBacklog = 250'000;

class OpenLoop {
 public:
  OpenLoop(Batcher& batcher, const Load& load)
      : batcher_(batcher),
        inputs_(load.batch_inputs()),
        end_(begin_ + load.duration),
        last_call_(end_ + load.duration) {}

  // The arrivals are a Poisson process, and the first is at once. It is never given up.
  Profile run(double batches_per_second, std::size_t batch) && {
    std::mt19937_64 random(1);
    std::exponential_distribution<double> gap(batches_per_second);
    const auto next_gap = [&] { return duration_of(std::min(gap(random), seconds_of(end_ - begin_))); };
    std::uint64_t sent = 0;
    for (Clock::time_point due = begin_; due < end_ && !failed_.load(); due += next_gap(), ++sent) {
      std::this_thread::sleep_until(due);
      batcher_.submit(
          inputs_, [this, due](const Answer& answer) { on_answer(due, answer); },
          sent == 0 ? kNever : last_call_);
    }
    std::this_thread::sleep_until(failed_.load() ? begin_ : end_);
    const Lock lock(mutex_);
    while (latencies_.count() < sent) all_back_.wait(mutex_);
    if (error_) throw Error(*error_);

    const Clock::time_point end = std::max(end_, last_answer_);
    Profile result{.batch = batch,
                   .requests = batch * (sent - given_up_),
                   .unfinished = batch * given_up_,
                   .latency_ms = latencies_.summary(),
                   .history = batcher_.runner().history()};
    result.throughput = static_cast<double>(result.requests) / seconds_of(end - begin_);
    result.stages = profile_stages(result.history, begin_, end, batch);
    return result;
  }

 private:
  void on_answer(Clock::time_point due, const Answer& answer) {
    const Clock::time_point now = Clock::now();
    const Lock lock(mutex_);
    latencies_.add(milliseconds_of(now - due));
    if (!answer.error) {
      last_answer_ = std::max(last_answer_, now);
    } else if (answer.error->code() == ErrorCode::kDeadline) {
      ++given_up_;
    } else if (!failed_.exchange(true)) {
      error_ = answer.error;
    }
    all_back_.notify_all();
  }

  Batcher& batcher_;
  const TensorList inputs_;
  const Clock::time_point begin_ = Clock::now();
  const Clock::time_point end_;
  const Clock::time_point last_call_;
  std::atomic<bool> failed_ = false;

  Mutex mutex_;
  Condition all_back_;
  Samples latencies_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t given_up_ SLUICE_GUARDED_BY(mutex_) = 0;
  Clock::time_point last_answer_ SLUICE_GUARDED_BY(mutex_);
  std::optional<Error> error_ SLUICE_GUARDED_BY(mutex_);
};

}  // namespace

Profile profile_open_loop(Batcher& batcher, const Load& load, double rate) {
  const double capacity =
      profile_closed_loop(batcher, {load.inputs, {}, load.batch}).throughput;  // warms it up
  const double backlog = (rate - capacity) * seconds_of(load.duration) / static_cast<double>(load.batch);
  if (backlog > kMostBacklog) {
    fail(ErrorCode::kUsage,
         "at {:g} requests/s, where about {:.1f} get through, over {:g} would wait; lower the rate or the "
         "time",
         rate, capacity, kMostBacklog);
  }
  remember_more_runs(batcher);
  Profile result = OpenLoop(batcher, load).run(rate / static_cast<double>(load.batch), load.batch);
  result.offered_rate = rate;
  return result;
}

}  // namespace sluice
