#include <thread>

#include "profiler/load.h"

namespace sluice {
namespace {

constexpr double kMostBacklog = 250'000;

class OpenLoop final : public Scheduler::Interest {
 public:
  OpenLoop(Scheduler& scheduler, const Load& load)
      : scheduler_(scheduler),
        inputs_(load.batch_inputs()),
        end_(begin_ + load.duration),
        last_call_(end_ + load.duration) {}

  bool lasts(Clock::time_point now) const override { return now < last_call_ || !answered_any_.load(); }

  // The arrivals are a Poisson process, and the first is at once.
  Profile run(double batches_per_second, std::size_t batch) && {
    std::mt19937_64 random(1);
    std::exponential_distribution<double> gap(batches_per_second);
    const auto next_gap = [&] { return duration_of(std::min(gap(random), seconds_of(end_ - begin_))); };
    std::uint64_t sent = 0;
    for (Clock::time_point due = begin_; due < end_ && !failed_.load(); due += next_gap(), ++sent) {
      std::this_thread::sleep_until(due);
      scheduler_.submit(inputs_, [this, due](const Answer& answer) { on_answer(due, answer); }, this);
    }
    std::this_thread::sleep_until(failed_.load() ? begin_ : end_);
    std::unique_lock lock(mutex_);
    all_back_.wait(lock, [&] { return latencies_.count() == sent; });
    if (error_) throw Error(*error_);

    const Clock::time_point end = std::max(end_, last_answer_);
    Profile result{.batch = batch,
                   .requests = batch * (sent - given_up_),
                   .unfinished = batch * given_up_,
                   .latency_ms = latencies_.summary(),
                   .history = scheduler_.history()};
    result.throughput = static_cast<double>(result.requests) / seconds_of(end - begin_);
    for (History::Stage& stage : result.history.stages) {
      for (History::Replica& replica : stage.replicas) {
        std::erase_if(replica.runs, [&](const Run& run) { return given_up_ > 0 && run.began >= last_call_; });
      }
    }
    result.stages = profile_stages(result.history, begin_, end, batch);
    return result;
  }

 private:
  void on_answer(Clock::time_point due, const Answer& answer) {
    const Clock::time_point now = Clock::now();
    const std::scoped_lock lock(mutex_);
    latencies_.add(milliseconds_of(now - due));
    if (!answer.error) {
      last_answer_ = std::max(last_answer_, now);
      answered_any_.store(true);
    } else if (answer.error->code() == ErrorCode::kCancelled) {
      ++given_up_;
    } else if (!failed_.exchange(true)) {
      error_ = answer.error;
    }
    all_back_.notify_all();
  }

  Scheduler& scheduler_;
  const TensorList inputs_;
  const Clock::time_point begin_ = Clock::now();
  const Clock::time_point end_;
  const Clock::time_point last_call_;
  std::atomic<bool> answered_any_ = false;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;  // guards the rest
  std::condition_variable all_back_;
  Samples latencies_;
  std::uint64_t given_up_ = 0;
  Clock::time_point last_answer_;
  std::optional<Error> error_;
};

}  // namespace

Profile profile_open_loop(Scheduler& scheduler, const Load& load, double rate) {
  const double capacity =
      profile_closed_loop(scheduler, {load.inputs, {}, load.batch}).throughput;  // warms it up
  // The requests that are given up pass the stages too, and must not push the real runs out of the history.
  const double backlog = (rate - capacity) * seconds_of(load.duration) / static_cast<double>(load.batch);
  if (backlog > kMostBacklog) {
    fail(ErrorCode::kUsage,
         "at {:g} requests/s, where about {:.1f} get through, over {:g} would wait; lower the rate or the "
         "time",
         rate, capacity, kMostBacklog);
  }
  remember_more_runs(scheduler, static_cast<std::size_t>(std::max(0.0, backlog)));
  Profile result = OpenLoop(scheduler, load).run(rate / static_cast<double>(load.batch), load.batch);
  result.offered_rate = rate;
  return result;
}

}  // namespace sluice
