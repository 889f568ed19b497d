#include "scheduler/scheduler.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <thread>

#include "core/parker.h"
#include "core/text.h"
#include "core/thread.h"
#include "scheduler/bounded_queue.h"

namespace sluice {
namespace {

constexpr std::size_t kCacheLine = 64;

AsyncExecutor* as_async(const std::unique_ptr<Executor>& executor) {
  return dynamic_cast<AsyncExecutor*>(executor.get());
}

// The requests that each replica can run and one to pick up next, and slack for uneven stages.
std::size_t credits_for(const Flow& flow) {
  std::size_t credits = 2;
  for (const Flow::Stage& stage : flow.stages) {
    for (const Flow::Replica& replica : stage.replicas) {
      const AsyncExecutor* async = as_async(replica.executor);
      credits += (async != nullptr ? async->depth() : 1) + 1;
    }
  }
  return credits;
}

Error stage_failure(const std::string& stage, const std::exception& cause) {
  return {code_of(cause), fmt::format("stage {} failed: {}", quote(stage), cause.what())};
}

}  // namespace

Error shutting_down() {
  return {ErrorCode::kUnavailable, "the model is shutting down"};
}

Error queue_is_full(std::size_t limit) {
  return {ErrorCode::kOverloaded, fmt::format("the model's queue of {} is full; retry later", limit)};
}

// A credit, and the state of the request that holds it. Reused from request to request.
struct alignas(kCacheLine) Scheduler::Job {
  Job(std::size_t value_count, std::size_t stage_count)
      : values(value_count), readers_left(value_count), producers_left(stage_count), retried(stage_count) {}

  void fail_with(Error cause) {
    if (!failed.exchange(true)) error = std::move(cause);
  }

  // The last reader empties the slot, so the tensor goes when that reader is done with it.
  Tensor take(std::size_t value) {
    if (readers_left[value].load(std::memory_order_acquire) == 1) return std::exchange(values[value], {});
    Tensor tensor = values[value];
    if (readers_left[value].fetch_sub(1, std::memory_order_acq_rel) == 1) values[value] = {};
    return tensor;
  }

  std::vector<Tensor> values;
  std::vector<std::atomic<int>> readers_left;    // by value
  std::vector<std::atomic<int>> producers_left;  // by stage
  std::vector<std::vector<Tensor>> retried;      // by stage: its inputs, between two attempts
  std::atomic<std::size_t> stages_left = 0;
  std::atomic<bool> failed = false;
  std::optional<Error> error;  // written by whoever set `failed`; read after the last stage
  std::atomic<Clock::rep> busy = 0;
  std::uint64_t number = 0;
  Callback callback;
  const Interest* interest = nullptr;
};

// A request that waits for a stage.
struct Scheduler::Entry {
  Job* job = nullptr;
  Clock::time_point since;
  std::size_t attempt = 0;
};

// One request at one replica. Reused from request to request.
struct Scheduler::Visit final : AsyncExecutor::Call {
  Visit(Scheduler& owner, Replica& place, std::size_t input_count, std::size_t output_count)
      : scheduler(owner), replica(place), arguments(input_count), results(output_count) {
    inputs = arguments;
    outputs = results;
  }

  void finish(AsyncExecutor::Outcome outcome) override { scheduler.finish_async(*this, outcome); }
  Clock::time_point deadline() const override {
    return job->interest != nullptr ? job->interest->deadline() : kNever;
  }
  bool wanted() const override {
    return !job->failed.load() && (job->interest == nullptr || job->interest->lasts(Clock::now()));
  }

  Scheduler& scheduler;
  Replica& replica;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
  Job* job = nullptr;
  std::size_t attempt = 0;
  Run run;
  std::atomic<bool> open = false;  // while an AsyncExecutor has it
};

struct alignas(kCacheLine) Scheduler::Replica {
  explicit Replica(std::size_t credits) : handed_over(credits) {}

  Visit* free_visit() {
    const auto found = std::ranges::find_if(visits, [](const Visit& visit) { return !visit.open.load(); });
    return found != visits.end() ? &*found : nullptr;
  }

  bool available() const { return async == nullptr || async->available(); }
  std::size_t load() const {
    return std::ranges::count_if(visits, [](const Visit& visit) { return visit.open.load(); });
  }

  Stage* stage = nullptr;
  Worker* worker = nullptr;
  Device device;
  std::deque<Visit> visits;         // as many as it can run at once
  BoundedQueue<Entry> handed_over;  // by a replica that failed them; they come before the stage's queue
  Meter meter;
  AsyncExecutor* async = nullptr;  // the executor, if it is one
  std::unique_ptr<Executor> executor;
};

struct alignas(kCacheLine) Scheduler::Worker {
  std::vector<Replica*> replicas;  // latest stage first: finishing a request frees its memory
  std::optional<int> cpu;          // one that only feeds another device goes wherever there is time
  Parker parker;
  std::thread thread;
};

struct alignas(kCacheLine) Scheduler::Stage {
  explicit Stage(std::size_t credits) : queue(credits) {}

  void enqueue(Job& job) {
    queue.push({&job, Clock::now()});
    wake_one();
  }

  // Of replicas that take several requests at once, it is the turn of those with the fewest. One that is not
  // available takes requests, and fails them, only if all are so. Whoever changes either calls wake_one.
  bool has_turn(const Replica& replica) const {
    if (replica.async == nullptr) return true;
    const std::size_t load = replica.load();
    const bool available = replica.available();
    return load < replica.visits.size() &&
           std::ranges::none_of(
               replicas,
               [&](const Replica& other) {
                 if (&other == &replica || !other.available()) return false;
                 return !available ||
                        (other.async != nullptr && other.load() < std::min(load, other.visits.size()));
               });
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
    if (!replica.handed_over.empty()) return replica.free_visit() != nullptr ? &replica.handed_over : nullptr;
    return !queue.empty() && has_turn(replica) ? &queue : nullptr;
  }

  void wake_one() {
    for (Replica& replica : replicas) {
      if (has_turn(replica) && replica.worker->parker.wake()) return;
    }
  }

  void free(Visit& visit) {
    Replica& replica = visit.replica;
    visit.open.store(false);
    if (!replica.handed_over.empty()) replica.worker->parker.wake();
    if (!queue.empty()) wake_one();
  }

  std::string name;
  std::size_t index = 0;
  std::uint64_t weight_bytes = 0;
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  int producer_count = 0;
  std::vector<Stage*> consumers;
  std::deque<Replica> replicas;
  BoundedQueue<Entry> queue;
  std::atomic<std::uint64_t> taken = 0;
};

Scheduler::Scheduler(Flow flow, std::size_t queue_limit) : queue_limit_(queue_limit) {
  const std::size_t credits = credits_for(flow);
  wire(std::move(flow), credits);
  for (std::size_t i = 0; i < credits; ++i) {
    free_jobs_.push_back(
        jobs_.emplace_back(std::make_unique<Job>(reader_counts_.size(), stages_.size())).get());
  }
  assign_workers();
  try {
    start_workers();
  } catch (...) {
    drain();
    throw;
  }
}

Scheduler::~Scheduler() {
  drain();
}

void Scheduler::wire(Flow flow, std::size_t credits) {
  input_count_ = flow.input_count;
  outputs_ = std::move(flow.outputs);
  std::size_t value_count = input_count_;
  for (const Flow::Stage& stage : flow.stages) value_count += stage.outputs.size();
  reader_counts_.resize(value_count);
  for (const std::size_t value : outputs_) ++reader_counts_.at(value);

  std::vector<Stage*> producer_of(value_count);
  for (Flow::Stage& given : flow.stages) {
    Stage& stage = *stages_.emplace_back(std::make_unique<Stage>(credits));
    stage.name = std::move(given.name);
    stage.index = stages_.size() - 1;
    stage.weight_bytes = given.weight_bytes;
    stage.inputs = std::move(given.inputs);
    stage.outputs = std::move(given.outputs);

    std::set<Stage*> producers;
    for (const std::size_t value : stage.inputs) {
      ++reader_counts_.at(value);
      if (value < input_count_) continue;
      if (producer_of[value] == nullptr) {
        fail(ErrorCode::kInternal, "stage {} comes before a stage that it reads", quote(stage.name));
      }
      producers.insert(producer_of[value]);
    }
    stage.producer_count = static_cast<int>(producers.size());
    for (Stage* producer : producers) producer->consumers.push_back(&stage);
    for (const std::size_t value : stage.outputs) producer_of.at(value) = &stage;

    for (auto& [executor, device] : given.replicas) {
      Replica& replica = stage.replicas.emplace_back(given.replicas.size() > 1 ? credits : 0);
      replica.stage = &stage;
      replica.executor = std::move(executor);
      replica.device = std::move(device);
      replica.async = as_async(replica.executor);
      while (replica.visits.size() < (replica.async != nullptr ? replica.async->depth() : 1))
        replica.visits.emplace_back(*this, replica, stage.inputs.size(), stage.outputs.size());
    }
  }
}

// Replicas confined to the same single core share a worker, so a hop between them is a call.
void Scheduler::assign_workers() {
  std::map<int, Worker*> by_core;
  for (const auto& stage : stages_ | std::views::reverse) {
    for (Replica& replica : stage->replicas) {
      const std::vector<int> cpus = replica.device.cpus();
      Worker* own = nullptr;
      Worker*& worker = cpus.size() == 1 ? by_core[cpus.front()] : own;
      if (worker == nullptr) worker = workers_.emplace_back(std::make_unique<Worker>()).get();
      if (!cpus.empty()) worker->cpu = cpus.front();  // the executor's own threads take the others
      worker->replicas.push_back(&replica);
      replica.worker = worker;
    }
  }
}

void Scheduler::start_workers() {
  for (const auto& stage : stages_) {
    std::vector<Worker*> own;
    for (const Replica& replica : stage->replicas) own.push_back(replica.worker);
    for (const Replica& replica : stage->replicas) {
      if (replica.async == nullptr) continue;
      replica.async->watch(
          [own] { std::ranges::for_each(own, [](Worker* worker) { worker->parker.wake(); }); });
    }
  }
  for (const auto& worker : workers_) {
    worker->thread = std::thread([this, &own = *worker] { work(own); });
    name_thread(worker->thread.native_handle(), worker->replicas.back()->stage->name);
    if (const std::optional<int> cpu = worker->cpu) pin_thread(worker->thread.native_handle(), *cpu);
  }
}

void Scheduler::submit(std::vector<Tensor> inputs, Callback callback, const Interest* interest) {
  if (inputs.size() != input_count_) {
    callback(
        {.error = Error(ErrorCode::kInvalid,
                        fmt::format("expected {}, got {}", count_of(input_count_, "input"), inputs.size()))});
    return;
  }
  std::unique_lock lock(admission_mutex_);
  if (closed_) {
    lock.unlock();
    callback({.error = shutting_down()});
  } else if (!free_jobs_.empty()) {
    Job& job = *free_jobs_.back();
    free_jobs_.pop_back();
    out_of_credits_.store(free_jobs_.empty(), std::memory_order_relaxed);
    lock.unlock();
    start(job, {std::move(inputs), std::move(callback), interest});
  } else if (waiting_.size() < queue_limit_) {
    waiting_.push_back({std::move(inputs), std::move(callback), interest});
  } else {
    lock.unlock();
    callback({.error = queue_is_full(queue_limit_)});
  }
}

std::future<Answer> Scheduler::submit(std::vector<Tensor> inputs) {
  const auto promise = std::make_shared<std::promise<Answer>>();
  std::future<Answer> future = promise->get_future();
  submit(std::move(inputs), [promise](Answer answer) { promise->set_value(std::move(answer)); });
  return future;
}

std::vector<Tensor> Scheduler::run(std::vector<Tensor> inputs) {
  Answer answer = submit(std::move(inputs)).get();
  if (answer.error) throw Error(*answer.error);
  return std::move(answer.outputs);
}

void Scheduler::start(Job& job, Request request) {
  constexpr auto kRelaxed = std::memory_order_relaxed;  // the queues publish all of this
  job.callback = std::move(request.callback);
  job.interest = request.interest;
  job.busy.store(0, kRelaxed);
  job.number = started_.fetch_add(1, kRelaxed);
  job.failed.store(false, kRelaxed);
  job.stages_left.store(stages_.size(), kRelaxed);
  for (std::size_t value = 0; value < reader_counts_.size(); ++value) {
    job.readers_left[value].store(reader_counts_[value], kRelaxed);
    if (value < input_count_ && reader_counts_[value] > 0) {
      job.values[value] = std::move(request.inputs[value]);
    }
  }
  request.inputs.clear();
  for (const auto& stage : stages_) job.producers_left[stage->index].store(stage->producer_count, kRelaxed);
  for (const auto& stage : stages_) {
    if (stage->producer_count == 0) stage->enqueue(job);
  }
}

void Scheduler::work(Worker& worker) {
  const auto has_news = [&] {
    return stopping_.load() ||
           std::ranges::any_of(worker.replicas, [](Replica* r) { return r->stage->work_for(*r) != nullptr; });
  };
  while (!stopping_.load()) {
    if (!run_next(worker)) worker.parker.wait_for(has_news);
  }
}

bool Scheduler::run_next(Worker& worker) {
  for (Replica* replica : worker.replicas) {
    Stage& stage = *replica->stage;
    BoundedQueue<Entry>* const queue = stage.work_for(*replica);
    const auto entry = queue != nullptr ? queue->try_pop() : std::nullopt;
    if (!entry) continue;
    Visit* const visit = replica->free_visit();
    if (replica->async != nullptr) visit->open.store(true);
    // This worker may have been woken for another job, which a sleeping replica can take instead.
    for (const Replica* other : worker.replicas) {
      if (other->stage->replicas.size() > 1 && !other->stage->queue.empty()) other->stage->wake_one();
    }
    visit->job = entry->job;
    visit->attempt = entry->attempt;
    visit->run = {.request = entry->job->number, .queued = entry->since, .began = Clock::now()};
    if (entry->attempt == 0) stage.taken.fetch_add(1, std::memory_order_relaxed);
    replica->meter.begin_run(visit->run.began, visit->run.began - visit->run.queued);
    execute(*visit);
    return true;
  }
  return false;
}

// A failed request still visits its remaining stages, which only let go of their inputs.
void Scheduler::execute(Visit& visit) {
  Job& job = *visit.job;
  Replica& replica = visit.replica;
  const Stage& stage = *replica.stage;
  for (std::size_t i = 0; i < stage.inputs.size(); ++i)
    visit.arguments[i] =
        visit.attempt == 0 ? job.take(stage.inputs[i]) : std::exchange(job.retried[stage.index][i], {});
  if (job.interest != nullptr && !job.interest->lasts(visit.run.began))
    job.fail_with({ErrorCode::kCancelled, "nobody waits for the answer"});
  if (!job.failed.load(std::memory_order_relaxed)) {
    if (replica.async != nullptr) {
      open_calls_.fetch_add(1);
      replica.async->start(visit);
      return;
    }
    try {
      replica.executor->run(visit.inputs, visit.outputs);
    } catch (const std::exception& cause) {
      job.fail_with(stage_failure(stage.name, cause));
    } catch (...) {
      job.fail_with({ErrorCode::kInternal, fmt::format("stage {} failed", quote(stage.name))});
    }
  }
  visit.run.ended = Clock::now();
  leave(visit, visit.run.ended);
}

void Scheduler::finish_async(Visit& visit, const AsyncExecutor::Outcome& outcome) {
  const Clock::time_point now = Clock::now();
  Stage& stage = *visit.replica.stage;
  visit.run.began = std::clamp(outcome.began, visit.run.began, now);
  visit.run.ended = std::clamp(outcome.ended, visit.run.began, now);
  visit.run.transfer = outcome.transfer;
  const bool again = outcome.try_elsewhere && visit.attempt < stage.replicas.size();
  if (Replica* const next = again ? stage.available_after(visit.replica) : nullptr) {
    hand_over(visit, *next, now);
  } else {
    if (outcome.error) visit.job->fail_with(stage_failure(stage.name, *outcome.error));
    leave(visit, now);
  }
  const std::scoped_lock lock(admission_mutex_);
  if (open_calls_.fetch_sub(1) == 1 && closed_) all_answered_.notify_all();
}

void Scheduler::hand_over(Visit& visit, Replica& next, Clock::time_point now) {
  Stage& stage = *visit.replica.stage;
  const Entry entry{visit.job, now, visit.attempt + 1};
  visit.job->retried[stage.index] = visit.arguments;
  std::ranges::fill(visit.arguments, Tensor());
  std::ranges::fill(visit.results, Tensor());
  visit.replica.meter.end_run(visit.run, now);
  stage.free(visit);
  next.handed_over.push(entry);
  next.worker->parker.wake();
}

void Scheduler::leave(Visit& visit, Clock::time_point now) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  Job& job = *visit.job;
  Replica& replica = visit.replica;
  Stage& stage = *replica.stage;
  Run& run = visit.run;
  for (Tensor& input : visit.arguments) run.bytes_in += payload_bytes(std::exchange(input, {}));
  for (std::size_t i = 0; i < stage.outputs.size(); ++i) {
    Tensor output = std::exchange(visit.results[i], {});
    run.bytes_out += payload_bytes(output);
    if (reader_counts_[stage.outputs[i]] > 0) job.values[stage.outputs[i]] = std::move(output);
  }
  run.then_blocked = out_of_credits_.load(kRelaxed) && stage.taken.load(kRelaxed) == started_.load(kRelaxed);
  replica.meter.end_run(run, now);
  job.busy.fetch_add((run.ended - run.began).count(), kRelaxed);
  if (replica.async != nullptr) stage.free(visit);

  for (Stage* consumer : stage.consumers) {
    if (job.producers_left[consumer->index].fetch_sub(1, std::memory_order_acq_rel) == 1)
      consumer->enqueue(job);
  }
  if (job.stages_left.fetch_sub(1, std::memory_order_acq_rel) == 1) finish(job);
}

void Scheduler::finish(Job& job) {
  Answer answer{.error = std::exchange(job.error, std::nullopt),
                .busy = Clock::duration(job.busy.load(std::memory_order_relaxed))};
  answer.outputs.reserve(outputs_.size());
  for (const std::size_t value : outputs_) answer.outputs.push_back(job.take(value));
  if (answer.error) answer.outputs.clear();
  const Callback callback = std::exchange(job.callback, nullptr);

  // The credit moves on first, so that a callback that submits again finds room.
  std::unique_lock lock(admission_mutex_);
  if (waiting_.empty()) {
    free_jobs_.push_back(&job);
    out_of_credits_.store(false, std::memory_order_relaxed);
    if (closed_) all_answered_.notify_all();
    lock.unlock();
  } else {
    Request next = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    start(job, std::move(next));
  }
  callback(std::move(answer));
}

void Scheduler::drain() {
  {
    std::unique_lock lock(admission_mutex_);
    closed_ = true;
    all_answered_.wait(lock, [&] { return free_jobs_.size() == jobs_.size() && open_calls_.load() == 0; });
  }
  std::call_once(joined_, [&] {  // joining also waits for the last callbacks
    stopping_.store(true);
    for (const auto& worker : workers_) {
      worker->parker.wake();
      if (worker->thread.joinable()) worker->thread.join();
    }
  });
}

std::size_t Scheduler::full_load() const {
  std::size_t requests = 0;
  for (const auto& worker : workers_) requests += worker->replicas.front()->visits.size() + 1;
  return requests;
}

std::vector<StageCounters> Scheduler::counters() const {
  std::vector<StageCounters> all;
  for (const auto& stage : stages_) {
    StageCounters& totals =
        all.emplace_back(StageCounters{.name = stage->name, .queue_depth = stage->queue.size()});
    for (Replica& replica : stage->replicas) {
      totals.devices.push_back(replica.device);
      if (!replica.available()) totals.lost_devices.push_back(replica.device);
      replica.meter.add_to(totals);
    }
  }
  return all;
}

std::optional<std::string> Scheduler::outage() const {
  for (const auto& stage : stages_) {
    if (std::ranges::none_of(stage->replicas, &Replica::available))
      return fmt::format("stage {} has no host: {}", quote(stage->name),
                         stage->replicas.front().async->outage());
  }
  return std::nullopt;
}

History Scheduler::history() const {
  History history{.stages = std::vector<History::Stage>(stages_.size()), .taken = Clock::now()};
  for (const auto& stage : stages_) {
    History::Stage& own = history.stages[stage->index];
    own.name = stage->name;
    own.weight_bytes = stage->weight_bytes;
    own.reads_request =
        std::ranges::any_of(stage->inputs, [&](std::size_t value) { return value < input_count_; });
    own.answers = std::ranges::find_first_of(stage->outputs, outputs_) != stage->outputs.end();
    for (const Stage* consumer : stage->consumers)
      history.stages[consumer->index].producers.push_back(stage->index);
    for (Replica& replica : stage->replicas) {
      own.replicas.emplace_back(replica.meter.history()).device = replica.device;
      own.most_at_once += replica.visits.size();
      own.working_bytes += replica.executor->working_bytes();
    }
  }
  return history;
}

void Scheduler::reset_counters(std::size_t kept_runs) {
  for (const auto& stage : stages_) {
    for (Replica& replica : stage->replicas) replica.meter.reset(kept_runs);
  }
}

}  // namespace sluice
