#include "profiler/profile.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace sluice {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t kMostKeptLatencies = std::size_t{1} << 20U;
constexpr int kWarmUpRequests = 2;  // for each client: the engine plans its memory on the first
constexpr std::chrono::milliseconds kWarmUpTime{50};

// Exact moments and extremes, and a bounded uniform sample for percentiles.
struct Latencies {
  void add(double milliseconds, std::size_t room) {
    ++count;
    sum += milliseconds;
    squares += milliseconds * milliseconds;
    min = std::min(min, milliseconds);
    max = std::max(max, milliseconds);
    if (kept.size() < room) {
      kept.push_back(milliseconds);
    } else if (const std::uint64_t slot = random() % count; slot < room) {
      kept[slot] = milliseconds;
    }
  }

  std::uint64_t count = 0;
  double sum = 0;
  double squares = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = 0;
  std::vector<double> kept;
  std::minstd_rand random;
};

// Sends its next request when the last is answered, so one thread at a time touches it.
struct alignas(64) Client {
  Clock::time_point sent;
  int answers = 0;
  bool warm = false;
  bool finished = false;
  Latencies latencies;
};

// Every client keeps sending until all have finished, so that each is measured under the full load.
class ClosedLoop {
 public:
  ClosedLoop(Scheduler& scheduler, const std::vector<Tensor>& inputs, std::size_t concurrency)
      : scheduler_(scheduler), inputs_(inputs), clients_(concurrency), running_(concurrency) {}

  void warm_up() {
    warm_at_ = Clock::now() + kWarmUpTime;
    for (Client& client : clients_) send(client, Clock::now());
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return warm_ == clients_.size() || error_; });
  }

  const std::vector<Client>& measure(Clock::duration duration) {
    const Clock::time_point now = Clock::now();
    end_ = now + duration;
    begin_.store(now);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ == clients_.size() || error_; });
    stopping_.store(true);
    changed_.wait(lock, [&] { return running_ == 0; });
    if (error_) throw Error(*error_);
    return clients_;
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
      client.latencies.add(Milliseconds(now - client.sent).count(), kMostKeptLatencies / clients_.size());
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
  const std::vector<Tensor>& inputs_;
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

void summarize(const std::vector<Client>& clients, Profile& result) {
  Latencies all;
  for (const Client& client : clients) {
    const Latencies& own = client.latencies;
    // A client's requests follow each other without a gap, so this has no error at the window's edges.
    result.throughput += 1000 * static_cast<double>(own.count) / own.sum;
    all.count += own.count;
    all.sum += own.sum;
    all.squares += own.squares;
    all.min = std::min(all.min, own.min);
    all.max = std::max(all.max, own.max);
    all.kept.insert(all.kept.end(), own.kept.begin(), own.kept.end());
  }
  std::ranges::sort(all.kept);
  const auto count = static_cast<double>(all.count);
  const double mean = all.sum / count;
  result.requests = all.count;
  result.latency_ms = {.mean = mean,
                       .median = all.kept[all.kept.size() / 2],
                       .min = all.min,
                       .max = all.max,
                       .deviation = std::sqrt(std::max(0.0, (all.squares / count) - (mean * mean))),
                       .p99 = all.kept[all.kept.size() * 99 / 100]};
}

StageProfile profile_stage(const StageCounters& before, const StageCounters& after, double throughput) {
  const auto runs = static_cast<double>(std::max<std::uint64_t>(1, after.runs - before.runs));
  StageProfile stage{.name = after.name,
                     .devices = after.devices,
                     .service_ms = Milliseconds(after.busy - before.busy).count() / runs,
                     .queue_ms = Milliseconds(after.queued - before.queued).count() / runs};
  stage.capacity = 1000 * static_cast<double>(stage.devices.size()) / stage.service_ms;
  stage.busy = std::min(1.0, throughput / stage.capacity);
  return stage;
}

}  // namespace

const StageProfile& Profile::bottleneck() const {
  return *std::ranges::min_element(stages, {}, &StageProfile::capacity);
}

Profile profile(Scheduler& scheduler, const std::vector<Tensor>& inputs, const LoadOptions& options) {
  Profile result{.concurrency = options.concurrency > 0 ? options.concurrency : 2 * scheduler.worker_count()};
  ClosedLoop loop(scheduler, inputs, result.concurrency);
  loop.warm_up();
  const std::vector<StageCounters> before = scheduler.counters();
  summarize(loop.measure(std::chrono::duration_cast<Clock::duration>(options.duration)), result);
  const std::vector<StageCounters> after = scheduler.counters();
  for (std::size_t i = 0; i < after.size(); ++i) {
    result.stages.push_back(profile_stage(before[i], after[i], result.throughput));
  }
  return result;
}

}  // namespace sluice
