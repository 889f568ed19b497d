#include <algorithm>

#include "profiler/load.h"

namespace sluice {
namespace {

constexpr std::size_t kRememberedRuns = std::size_t{1} << 17U;  // of all replicas
constexpr int kWarmUpRequests = 2;  // for each client: the engine plans its memory on the first
constexpr std::chrono::milliseconds kLongestWarmUp{50};

// Sends its next request when the last is answered, so one thread at a time touches it.
struct alignas(64) Client {
  Clock::time_point sent;
  int answers = 0;
  bool warm = false;
  bool finished = false;
  Samples latencies;
};

// Every client keeps sending until all have finished, so that each is measured under the full load.
class ClosedLoop {
 public:
  ClosedLoop(Scheduler& scheduler, TensorList inputs, std::size_t concurrency)
      : scheduler_(scheduler), inputs_(std::move(inputs)), clients_(concurrency), running_(concurrency) {}

  void warm_up(Clock::duration least) {
    warm_at_ = Clock::now() + least;
    for (Client& client : clients_) send(client, Clock::now());
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return warm_ == clients_.size() || error_; });
  }

  Profile measure(Clock::duration duration, std::size_t batch) {
    const Clock::time_point begin = Clock::now();
    end_ = begin + duration;
    begin_.store(begin);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ == clients_.size() || error_; });
    stopping_.store(true);
    const Clock::time_point end = Clock::now();
    changed_.wait(lock, [&] { return running_ == 0; });
    if (error_) throw Error(*error_);

    Profile result{.concurrency = clients_.size(), .batch = batch, .history = scheduler_.history()};
    Samples all;
    for (const Client& client : clients_) {
      // A client's requests follow each other without a gap, so this has no error at the window's edges.
      result.throughput +=
          1000 * static_cast<double>(batch * client.latencies.count()) / client.latencies.sum();
      all.merge(client.latencies);
    }
    result.requests = batch * all.count();
    result.latency_ms = all.summary();
    result.stages = profile_stages(result.history, begin, end, batch);
    return result;
  }

 private:
  void send(Client& client, Clock::time_point now) {
    client.sent = now;
    scheduler_.submit(inputs_, [this, &client](const Answer& answer) { on_answer(client, answer); });
  }

  void on_answer(Client& client, const Answer& answer) {
    const Clock::time_point now = Clock::now();
    if (answer.error || stopping_.load()) {
      announce([&] {
        if (!error_) error_ = answer.error;
        --running_;
      });
      return;
    }
    if (!client.warm) {
      client.warm = ++client.answers >= kWarmUpRequests && now >= warm_at_;
      if (client.warm) announce([&] { ++warm_; });
    } else if (!client.finished && now >= begin_.load()) {
      client.latencies.add(milliseconds_of(now - client.sent), Samples::kMostKept / clients_.size());
      client.finished = now >= end_;
      if (client.finished) announce([&] { ++finished_; });
    }
    send(client, now);
  }

  template <typename Change>
  void announce(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  Scheduler& scheduler_;
  const TensorList inputs_;
  std::vector<Client> clients_;
  Clock::time_point warm_at_;
  Clock::time_point end_;  // published by begin_
  std::atomic<Clock::time_point> begin_ = Clock::time_point::max();
  std::atomic<bool> stopping_ = false;

  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  std::size_t warm_ = 0;
  std::size_t finished_ = 0;
  std::size_t running_;
  std::optional<Error> error_;
};

}  // namespace

void remember_more_runs(Scheduler& scheduler, std::size_t extra_runs) {
  std::size_t replicas = 0;
  for (const StageCounters& stage : scheduler.counters()) replicas += stage.devices.size();
  scheduler.reset_counters(std::max(kKeptRuns, kRememberedRuns / replicas) + extra_runs);
}

Profile profile_closed_loop(Scheduler& scheduler, const Load& load, std::size_t concurrency) {
  remember_more_runs(scheduler);
  ClosedLoop loop(scheduler, load.batch_inputs(), concurrency > 0 ? concurrency : scheduler.full_load());
  loop.warm_up(std::min<Clock::duration>(kLongestWarmUp, load.duration / 4));
  return loop.measure(load.duration, load.batch);
}

}  // namespace sluice
