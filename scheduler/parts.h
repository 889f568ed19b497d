#pragma once

#include <algorithm>
#include <thread>

#include "base/parker.h"
#include "scheduler/affinity.h"
#include "scheduler/bounded_queue.h"
#include "scheduler/scheduler.h"

// The scheduler's private parts, for its own source files.
namespace sluice {

inline constexpr std::size_t kCacheLine = 64;

// A credit, and the state of the request that holds it. Reused from request to request.
struct alignas(kCacheLine) Scheduler::Job {
  Job(std::size_t position, std::size_t value_count, std::size_t stage_count)
      : index(position),
        values(value_count),
        readers_left(value_count),
        producers_left(stage_count),
        retried(stage_count) {}

  void fail_with(const Error& cause) {
    if (!failed.exchange(true)) error = cause;
  }

  // The last reader empties the slot, so the tensor goes when that reader is done with it.
  void take(std::size_t value, Tensor& into) {
    if (readers_left[value].load(std::memory_order_acquire) == 1) {
      into = std::move(values[value]);
    } else {
      into = values[value];
      if (readers_left[value].fetch_sub(1, std::memory_order_acq_rel) > 1) return;
    }
    values[value].clear();
  }

  const std::size_t index;
  std::atomic<bool> taken = false;  // whoever sets it holds the credit
  std::vector<Tensor> values;
  std::vector<std::atomic<int>> readers_left;    // by value
  std::vector<std::atomic<int>> producers_left;  // by stage
  std::vector<std::vector<Tensor>> retried;      // by stage: its inputs, between two attempts
  std::atomic<std::size_t> stages_left = 0;
  std::atomic<bool> failed = false;
  std::optional<Error> error;  // written by whoever set `failed`; read after the last stage
  std::atomic<Clock::duration::rep> busy = 0;
  std::uint64_t number = 0;
  Call* call = nullptr;
  std::optional<StateStore::Loan> loan;

  StateStore::Replicas holders;  // of its sequence or its lane; empty without either
  std::unique_ptr<Itinerary> itinerary;
  TensorList request;  // kept while it has an itinerary

  // The replica that must run it, as it holds the sequence's state or expects the call.
  std::optional<std::size_t> replica_in(std::size_t stage) const {
    if (!holders.empty() && holders[stage]) return holders[stage];
    return itinerary ? itinerary->replica_in(stage) : std::nullopt;
  }
};

// A request that waits for a stage.
struct Scheduler::Entry {
  Job* job = nullptr;
  Clock::time_point since;
  std::size_t attempt = 0;
};

// One request at one replica. Reused from request to request.
struct Scheduler::Task final : AsyncExecutor::Call {
  Task(Scheduler& owner, Replica& place, std::size_t input_count, std::size_t output_count)
      : scheduler(owner), replica(place), arguments(input_count), results(output_count) {
    inputs = arguments;
    outputs = results;
  }

  void finish(AsyncExecutor::Outcome outcome) override { scheduler.finish_async(*this, outcome); }

  void begin(const Entry& entry, Clock::time_point now) {
    job = entry.job;
    context = &job->call->context;
    itinerary = job->itinerary.get();
    attempt = entry.attempt;
    run = {.request = job->number, .queued = entry.since, .began = now};
  }

  Scheduler& scheduler;
  Replica& replica;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
  Job* job = nullptr;
  std::size_t attempt = 0;
  Run run;
  bool skipped = false;
  std::atomic<bool> open = false;  // from Replica::open_task until Stage::free

  // For Scheduler::open_runs, on other threads.
  std::atomic<const Runner::Call*> running = nullptr;
  std::atomic<Clock::time_point> running_since;
};

struct alignas(kCacheLine) Scheduler::Replica {
  explicit Replica(std::size_t credits) : handed_over(credits) {}

  // Only the replica's own thread opens its tasks, so room that it has seen is still there.
  Task& open_task(const Entry& entry, Clock::time_point now) {
    Task& task = *std::ranges::find_if(tasks, [](const Task& each) { return !each.open.load(); });
    task.open.store(true);
    task.begin(entry, now);
    return task;
  }

  bool available() const { return async == nullptr || async->available(); }
  std::size_t load() const {
    return std::ranges::count_if(tasks, [](const Task& task) { return task.open.load(); });
  }
  bool has_room() const { return load() < tasks.size(); }

  // `other` is an AsyncExecutor.
  bool is_sooner_than(const Replica& other) const {
    if (async == nullptr || !has_room()) return false;
    const Clock::duration own = async->expected_time();
    const Clock::duration others = other.async->expected_time();
    if (own == Clock::duration() || others == Clock::duration()) return load() < other.load();
    return own * (load() + 1) < others * (other.load() + 1);
  }

  Stage* stage = nullptr;
  StageThread* thread = nullptr;
  Device device;
  std::deque<Task> tasks;           // as many as it can run at once
  BoundedQueue<Entry> handed_over;  // for this replica alone; they come before the stage's queue
  Meter meter;
  AsyncExecutor* async = nullptr;  // the executor, if it is one
  std::unique_ptr<Executor> executor;
};

struct alignas(kCacheLine) Scheduler::StageThread {
  std::vector<Replica*> replicas;  // latest stage first: finishing a request frees its memory
  std::optional<int> cpu;          // one that only feeds another device goes wherever there is time
  Parker parker;
  std::thread handle;
};

struct alignas(kCacheLine) Scheduler::Stage {
  explicit Stage(std::size_t credits) : queue(credits) {}

  // Queues the job. But if nothing waits, and `self` runs a replica that is free, gives the task for it.
  Task* admit(Job& job, Clock::time_point now, const StageThread* self) {
    if (const std::optional<std::size_t> holder =
            replicas.size() > 1 ? job.replica_in(index) : std::nullopt) {
      replicas[*holder].handed_over.push({&job, now});
      replicas[*holder].thread->parker.wake();
      return nullptr;
    }
    for (auto replica = replicas.begin(); self != nullptr && replica != replicas.end(); ++replica) {
      if (replica->thread == self && replica->async == nullptr && queue.empty() && replica->has_room())
        return &replica->open_task({&job, now}, now);
    }
    queue.push({&job, now});
    wake_one();
    return nullptr;
  }

  // Of replicas that take several requests at once, it is the turn of those that should answer soonest. One
  // that is not available takes requests, and fails them, only if all are so. Whoever changes either calls
  // wake_one.
  bool has_turn(const Replica& replica) const {
    if (replica.async == nullptr) return !replica.tasks.front().open.load();
    const bool available = replica.available();
    const auto comes_first = [&](const Replica& other) {
      return &other != &replica && other.available() && (!available || other.is_sooner_than(replica));
    };
    return replica.has_room() && std::ranges::none_of(replicas, comes_first);
  }

  // Going round, a request meets every replica before it meets one again.
  Replica* available_after(const Replica& replica) {
    const auto own = std::ranges::find(replicas, &replica, [](const Replica& each) { return &each; });
    for (std::size_t step = 1; step < replicas.size(); ++step) {
      Replica& other = replicas[(own - replicas.begin() + step) % replicas.size()];
      if (other.available()) return &other;
    }
    return nullptr;
  }

  // The queue from which this replica may take a request now, if any.
  BoundedQueue<Entry>* work_for(Replica& replica) {
    if (!replica.handed_over.empty()) return replica.has_room() ? &replica.handed_over : nullptr;
    return !queue.empty() && has_turn(replica) ? &queue : nullptr;
  }

  void wake_one() {
    for (Replica& replica : replicas) {
      if (has_turn(replica) && replica.thread->parker.wake()) return;
    }
  }

  void free(Task& task) {
    Replica& replica = task.replica;
    task.open.store(false);
    if (!replica.handed_over.empty()) replica.thread->parker.wake();
    if (!queue.empty()) wake_one();
  }

  std::string name;
  std::size_t index = 0;
  std::uint64_t weight_bytes = 0;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  int producer_count = 0;
  bool has_state = false;
  std::vector<Stage*> consumers;
  std::deque<Replica> replicas;
  Affinity affinity;
  BoundedQueue<Entry> queue;
  std::atomic<std::uint64_t> taken = 0;
};

}  // namespace sluice
