#include <algorithm>

#include "profiler/load.h"

namespace sluice {
namespace {

constexpr std::size_t kRememberedRuns = std::size_t{1} << 17U;  // of all replicas
constexpr std::size_t kMostInlineClients = 256;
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
  ClosedLoop(Batcher& batcher, TensorList inputs, std::size_t concurrency)
      : batcher_(batcher), inputs_(std::move(inputs)), clients_(concurrency), running_(concurrency) {}

  void warm_up(Clock::duration least, int requests) {
    warm_after_ = requests;
    warm_at_ = Clock::now() + least;
    for (Client& client : clients_) {
      if (batcher_.runner().traits().is_inline) {  // its first request leads to all the others on that thread
        callers_.emplace_back([this, &client] { send(client, Clock::now()); });
      } else {
        send(client, Clock::now());
      }
    }
    const Lock lock(mutex_);
    while (warm_ < clients_.size() && !error_) changed_.wait(mutex_);
  }

  Profile measure(Clock::duration duration, std::size_t batch) {
    const Clock::time_point begin = Clock::now();
    end_ = begin + duration;
    begin_.store(begin);
    const Lock lock(mutex_);
    while (finished_ < clients_.size() && !error_) changed_.wait(mutex_);
    stopping_.store(true);
    const Clock::time_point end = Clock::now();
    while (running_ > 0) changed_.wait(mutex_);
    if (error_) throw Error(*error_);

    Profile result{.concurrency = clients_.size(), .batch = batch, .history = batcher_.runner().history()};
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
    batcher_.submit(inputs_, [this, &client](const Answer& answer) { on_answer(client, answer); });
  }

  void on_answer(Client& client, const Answer& answer) {
    const Clock::time_point now = Clock::now();
    if (answer.error || stopping_.load()) {
      const Lock lock(mutex_);
      if (!error_) error_ = answer.error;
      --running_;
      changed_.notify_all();
      return;
    }
    if (!client.warm) {
      client.warm = ++client.answers >= warm_after_ && now >= warm_at_;
      if (client.warm) count(&ClosedLoop::warm_);
    } else if (!client.finished && now >= begin_.load()) {
      client.latencies.add(milliseconds_of(now - client.sent), Samples::kMostKept / clients_.size());
      client.finished = now >= end_;
      if (client.finished) count(&ClosedLoop::finished_);
    }
    send(client, now);
  }

  void count(std::size_t ClosedLoop::* clients) {
    const Lock lock(mutex_);
    ++(this->*clients);
    changed_.notify_all();
  }

  Batcher& batcher_;
  const TensorList inputs_;
  std::vector<Client> clients_;
  Clock::time_point warm_at_;
  int warm_after_ = 0;     // answers to each client
  Clock::time_point end_;  // published by begin_
  std::atomic<Clock::time_point> begin_ = Clock::time_point::max();
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  Condition changed_;
  std::size_t warm_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::size_t finished_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::size_t running_ SLUICE_GUARDED_BY(mutex_);
  std::optional<Error> error_ SLUICE_GUARDED_BY(mutex_);
  std::vector<std::jthread> callers_;
};

}  // namespace

void remember_more_runs(Batcher& batcher) {
  std::size_t replicas = 0;
  for (const StageCounters& stage : batcher.runner().counters()) replicas += stage.devices.size();
  batcher.runner().reset_counters(std::max(kKeptRuns, kRememberedRuns / replicas));
}

Profile profile_closed_loop(Batcher& batcher, const Load& load, std::size_t concurrency) {
  remember_more_runs(batcher);
  const Runner::Traits& traits = batcher.runner().traits();
  if (traits.is_inline) concurrency = std::min(concurrency, kMostInlineClients);
  ClosedLoop loop(batcher, load.batch_inputs(), concurrency > 0 ? concurrency : traits.full_load);
  loop.warm_up(std::min<Clock::duration>(kLongestWarmUp, load.duration / 4),
               load.is_warm ? 1 : kWarmUpRequests);
  return loop.measure(load.duration, load.batch);
}

}  // namespace sluice
