#include "scheduler/scheduler.h"

#include <sched.h>

#include <algorithm>
#include <ranges>

#include "core/text.h"
#include "scheduler/parts.h"

namespace sluice {
namespace {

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

void Scheduler::submit(std::vector<Tensor> inputs, Callback callback, const Interest* interest,
                       Clock::duration patience) {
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
    const Carrier carrier = carrier_with(patience);
    carry(start(job, {std::move(inputs), std::move(callback), interest}, carrier), carrier);
  } else if (waiting_.size() < queue_limit_) {
    waiting_.push_back({std::move(inputs), std::move(callback), interest});
  } else {
    lock.unlock();
    callback({.error = queue_is_full(queue_limit_)});
  }
}

Scheduler::Carrier Scheduler::carrier_with(Clock::duration patience) const {
  if (shortest_.load(std::memory_order_relaxed) >= patience) return {};
  return {.guest_cpu = std::max(sched_getcpu(), 0)};
}

void Scheduler::help(Clock::duration patience) {
  const Carrier carrier = carrier_with(patience);
  if (!carrier.guest_cpu) return;
  for (const auto& stage : stages_ | std::views::reverse) {
    if (stage->queue.empty()) continue;
    if (Visit* const visit = stage->fill(stage->claim_for(carrier), stage->queue))
      return carry(visit, carrier);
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

Scheduler::Visit* Scheduler::start(Job& job, Request request, const Carrier& carrier) {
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
  const Clock::time_point now = Clock::now();
  Visit* next = nullptr;
  for (const auto& stage : stages_) {
    if (stage->producer_count == 0) pass_on(job, *stage, now, carrier, next);
  }
  return next;
}

// The carrier keeps the first stage that it may run, as `next`. Any other goes to its queue.
void Scheduler::pass_on(Job& job, Stage& stage, Clock::time_point now, const Carrier& carrier, Visit*& next) {
  if (next == nullptr) {
    next = stage.claim_for(carrier);
    if (next != nullptr) return next->begin({&job, now}, now);
  }
  stage.queue.push({&job, now});
  stage.wake_one();
}

void Scheduler::carry(Visit* visit, const Carrier& carrier) {
  while (visit != nullptr) visit = execute(*visit, carrier);
}

void Scheduler::work(Worker& worker) {
  const auto has_news = [&] {
    return stopping_.load() ||
           std::ranges::any_of(worker.replicas, [](Replica* r) { return r->stage->work_for(*r) != nullptr; });
  };
  for (bool waited = false; !stopping_.load();) {
    Visit* const visit = take_next(worker);
    if (visit == nullptr) {
      worker.parker.wait_for(has_news);
      waited = true;
      continue;
    }
    if (std::exchange(waited, false) || visit->replica.async != nullptr) {
      // It may have been woken for another request, or its new load may make it a sleeping replica's turn.
      for (const Replica* other : worker.replicas) {
        if (other->stage->replicas.size() > 1 && !other->stage->queue.empty()) other->stage->wake_one();
      }
    }
    carry(visit, {.worker = &worker});
  }
}

Scheduler::Visit* Scheduler::take_next(Worker& worker) {
  for (Replica* replica : worker.replicas) {
    BoundedQueue<Entry>* const queue = replica->stage->work_for(*replica);
    if (queue == nullptr) continue;
    if (Visit* const visit = replica->stage->fill(replica->claim(), *queue)) return visit;
  }
  return nullptr;
}

// A failed request still visits its remaining stages, which only let go of their inputs.
Scheduler::Visit* Scheduler::execute(Visit& visit, const Carrier& carrier) {
  Job& job = *visit.job;
  Replica& replica = visit.replica;
  Stage& stage = *replica.stage;
  if (visit.attempt == 0) stage.taken.fetch_add(1, std::memory_order_relaxed);
  replica.meter.begin_run(visit.run.began, visit.run.began - visit.run.queued);
  if (visit.attempt == 0) {
    for (std::size_t i = 0; i < stage.inputs.size(); ++i) job.take(stage.inputs[i], visit.arguments[i]);
  } else {
    std::ranges::move(std::exchange(job.retried[stage.index], {}), visit.arguments.begin());
  }
  if (job.interest != nullptr && !job.interest->lasts(visit.run.began))
    job.fail_with({ErrorCode::kCancelled, "nobody waits for the answer"});
  visit.skipped = job.failed.load(std::memory_order_relaxed);
  if (!visit.skipped) {
    if (replica.async != nullptr) {
      open_calls_.fetch_add(1);
      replica.async->start(visit);
      return nullptr;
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
  return leave(visit, visit.run.ended, carrier);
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
    leave(visit, now, {});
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

Scheduler::Visit* Scheduler::leave(Visit& visit, Clock::time_point now, const Carrier& carrier) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  Job& job = *visit.job;
  Replica& replica = visit.replica;
  Stage& stage = *replica.stage;
  Run& run = visit.run;
  for (Tensor& input : visit.arguments) {
    run.bytes_in += payload_bytes(input);
    input.clear();
  }
  for (std::size_t i = 0; i < stage.outputs.size(); ++i) {
    Tensor& output = visit.results[i];
    run.bytes_out += payload_bytes(output);
    if (reader_counts_[stage.outputs[i]] > 0) job.values[stage.outputs[i]] = std::move(output);
  }
  for (Tensor& output : visit.results) output.clear();
  run.then_blocked = out_of_credits_.load(kRelaxed) && stage.taken.load(kRelaxed) == started_.load(kRelaxed);
  if (visit.skipped) {
    replica.meter.end_without_run(now);
  } else {
    replica.meter.end_run(run, now);
  }
  job.busy.fetch_add((run.ended - run.began).count(), kRelaxed);
  stage.free(visit);

  Visit* next = nullptr;
  for (Stage* consumer : stage.consumers) {
    if (job.producers_left[consumer->index].fetch_sub(1, std::memory_order_acq_rel) == 1)
      pass_on(job, *consumer, now, carrier, next);
  }
  if (job.stages_left.fetch_sub(1, std::memory_order_acq_rel) == 1) finish(job);
  return next;
}

void Scheduler::finish(Job& job) {
  Answer answer{.error = std::exchange(job.error, std::nullopt),
                .busy = Clock::duration(job.busy.load(std::memory_order_relaxed))};
  answer.outputs.reserve(outputs_.size());
  for (const std::size_t value : outputs_) job.take(value, answer.outputs.emplace_back());
  if (answer.error) {
    answer.outputs.clear();
  } else if (lends_ && answer.busy < shortest_.load(std::memory_order_relaxed)) {
    shortest_.store(answer.busy, std::memory_order_relaxed);
  }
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
    start(job, std::move(next), {});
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

}  // namespace sluice
