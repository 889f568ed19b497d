#include "scheduler/scheduler.h"

#include <sched.h>

#include <algorithm>

#include "base/text.h"
#include "scheduler/parts.h"

namespace sluice {
namespace {

Error stage_failure(const std::string& stage, const std::exception& cause) {
  return {code_of(cause), fmt::format("stage {} failed: {}", quote(stage), cause.what())};
}

}  // namespace

// Inline, job N runs on each stage's replica N. Choosing by CPU keeps a replica's memory in one core's cache.
Scheduler::Job& Scheduler::take_credit(Call& call) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const std::uint64_t number = started_.fetch_add(1, kRelaxed);
  std::size_t index = (traits_.is_inline ? std::max(sched_getcpu(), 0) : number) % jobs_.size();
  while (jobs_[index]->taken.exchange(true, std::memory_order_acquire)) index = (index + 1) % jobs_.size();
  in_flight_.fetch_add(1, kRelaxed);
  Job& job = *jobs_[index];
  job.call = &call;
  job.busy.store(0, kRelaxed);
  job.number = number;
  return job;
}

void Scheduler::begin(Job& job, TensorList inputs) {
  constexpr auto kRelaxed = std::memory_order_relaxed;  // the queues publish all of this
  job.failed.store(false, kRelaxed);
  job.stages_left.store(stages_.size(), kRelaxed);
  for (std::size_t value = 0; value < reader_counts_.size(); ++value) {
    job.readers_left[value].store(reader_counts_[value], kRelaxed);
    if (value < input_count_ && reader_counts_[value] > 0) job.values[value] = std::move(inputs[value]);
  }
  inputs.clear();
  for (const auto& stage : stages_) job.producers_left[stage->index].store(stage->producer_count, kRelaxed);

  Clock::time_point now = Clock::now();
  for (const auto& stage : stages_) {
    if (traits_.is_inline) {
      Task& task = stage->replicas[job.index].tasks.front();
      task.begin({&job, now}, now);
      execute(task, nullptr);
      if (stage != stages_.back()) now = task.run.ended;  // after the last, the task may be another call's
    } else if (stage->producer_count == 0) {
      stage->admit(job, now, nullptr);
    }
  }
}

// Replicas on cores share their memory, so any of them can run any sequence. Others take turns.
StateStore::Replicas Scheduler::choose_replicas(std::uint64_t key) const {
  StateStore::Replicas chosen(stages_.size());
  for (const auto& stage : stages_) {
    const auto is_on_cores = [](const Replica& replica) { return replica.device.is_cpu(); };
    if (!stage->has_state || stage->replicas.size() == 1 || std::ranges::all_of(stage->replicas, is_on_cores))
      continue;
    std::vector<std::size_t> available;
    for (std::size_t i = 0; i < stage->replicas.size(); ++i) {
      if (stage->replicas[i].available()) available.push_back(i);
    }
    chosen[stage->index] = available.empty() ? 0 : available[key % available.size()];
  }
  return chosen;
}

StateStore::Replicas Scheduler::replicas_of_lane(std::uint64_t lane) const {
  StateStore::Replicas chosen(stages_.size());
  for (const auto& stage : stages_) {
    if (stage->replicas.size() == 1) continue;
    std::vector<const void*> available;
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < stage->replicas.size(); ++i) {
      if (!stage->replicas[i].available()) continue;
      available.push_back(&stage->replicas[i]);
      positions.push_back(i);
    }
    chosen[stage->index] = available.empty() ? 0 : positions[stage->affinity.choose(lane, available)];
  }
  return chosen;
}

void Scheduler::forget(std::uint64_t key) {
  if (states_) states_->forget(key);
  for (const auto& stage : stages_) {
    for (Replica& replica : stage->replicas) replica.executor->forget(key);
  }
}

void Scheduler::start(Call& call) {
  std::optional<StateStore::Loan> loan;
  try {
    if (states_ && !call.context.sequences.empty()) loan = states_->lend(call);
  } catch (const std::exception& error) {
    Answer answer{.error = as_error(error)};
    states_->take_back(call.context.sequences, {}, answer);
    return call.finish(std::move(answer));
  }
  if (call.inputs.size() != input_count_) {
    return call.finish({.error = Error(ErrorCode::kInvalid,
                                       fmt::format("expected {}, got {}", count_of(input_count_, "input"),
                                                   call.inputs.size()))});
  }
  Job& job = take_credit(call);
  job.holders = loan ? loan->replicas : StateStore::Replicas();
  job.loan = std::move(loan);
  if (lane_input_) {
    const auto lanes = call.inputs[*lane_input_].elements<std::uint64_t>();
    job.holders = replicas_of_lane(call.context.lane.emplace(lanes.empty() ? 0 : lanes.front()));
  }
  if (make_itinerary_) {
    job.request = call.inputs;
    job.itinerary = make_itinerary_({{job.request.data(), job.request.size()}, &call.context, job.holders});
  }
  begin(job, std::exchange(call.inputs, {}));
}

// Ends the job's itinerary. Returns whether the job runs again, with every tensor passing through here.
bool Scheduler::start_over(Job& job) {
  const bool again =
      job.error && job.itinerary->should_start_over() && !job.call->context.stop.stop_requested();
  job.itinerary.reset();
  TensorList request = std::exchange(job.request, {});
  if (!again) return false;
  job.error.reset();
  std::ranges::fill(job.values, Tensor());
  started_.fetch_add(1, std::memory_order_relaxed);
  begin(job, std::move(request));
  return true;
}

void Scheduler::work(StageThread& self) {
  const auto has_news = [&] {
    return stopping_.load() ||
           std::ranges::any_of(self.replicas, [](Replica* r) { return r->stage->work_for(*r) != nullptr; });
  };
  // A host's answer takes far longer than a spin, and that host may share this machine's cores.
  const bool feeds_a_host = self.replicas.front()->device.is_remote();
  for (bool waited = false; !stopping_.load();) {
    Task* task = take_next(self);
    if (task == nullptr) {
      feeds_a_host ? self.parker.sleep_unless(has_news) : self.parker.wait_for(has_news);
      waited = true;
      continue;
    }
    if (std::exchange(waited, false) || task->replica.async != nullptr) {
      // It may have been woken for another request, or its new load may make it a sleeping replica's turn.
      for (const Replica* other : self.replicas) {
        if (other->stage->replicas.size() > 1 && !other->stage->queue.empty()) other->stage->wake_one();
      }
    }
    while (task != nullptr) task = execute(*task, &self);
  }
}

// The request comes before the task. A task opened in vain would count as load, and pass another replica a
// turn that is not its own.
Scheduler::Task* Scheduler::take_next(StageThread& self) {
  for (Replica* replica : self.replicas) {
    BoundedQueue<Entry>* const queue = replica->stage->work_for(*replica);
    if (const auto entry = queue != nullptr ? queue->try_pop() : std::nullopt)
      return &replica->open_task(*entry, Clock::now());
  }
  return nullptr;
}

// `call` is null when the run has ended.
void Scheduler::mark_running(Task& task, const Call* call) {
  if (call != nullptr) task.running_since.store(task.run.began, std::memory_order_relaxed);
  task.running.store(call, std::memory_order_release);
  if (!published_.empty()) published_[task.replica.stage->index] += call != nullptr ? 1 : -1;
}

// A failed request still passes its remaining stages, which only let go of their inputs.
Scheduler::Task* Scheduler::execute(Task& task, const StageThread* self) {
  Job& job = *task.job;
  Replica& replica = task.replica;
  Stage& stage = *replica.stage;
  if (task.attempt == 0) stage.taken.fetch_add(1, std::memory_order_relaxed);
  replica.meter.begin_run(task.run.began, task.run.began - task.run.queued);
  if (task.attempt == 0) {
    for (std::size_t i = 0; i < stage.inputs.size(); ++i) job.take(stage.inputs[i], task.arguments[i]);
  } else {
    std::ranges::move(std::exchange(job.retried[stage.index], {}), task.arguments.begin());
  }
  if (task.context->stop.stop_requested()) job.fail_with(nobody_waits());
  task.skipped = job.failed.load(std::memory_order_relaxed);
  if (!task.skipped) {
    mark_running(task, job.call);
    if (replica.async != nullptr) {
      {
        const Lock lock(async_mutex_);
        ++async_calls_;
      }
      replica.async->start(task);
      return nullptr;
    }
    try {
      replica.executor->run(task.inputs, task.outputs, *task.context);
    } catch (const std::exception& cause) {
      job.fail_with(stage_failure(stage.name, cause));
      task.skipped = task.context->stop.stop_requested();
    } catch (...) {
      job.fail_with({ErrorCode::kInternal, fmt::format("stage {} failed", quote(stage.name))});
    }
    mark_running(task, nullptr);
  }
  task.run.ended = Clock::now();
  return leave(task, task.run.ended, self);
}

void Scheduler::finish_async(Task& task, const AsyncExecutor::Outcome& outcome) {
  const Clock::time_point now = Clock::now();
  Stage& stage = *task.replica.stage;
  mark_running(task, nullptr);
  // With an itinerary, a run may begin before this process has seen the one before it end.
  task.run.began =
      std::clamp(outcome.began, task.itinerary != nullptr ? Clock::time_point() : task.run.began, now);
  task.run.queued = std::min(task.run.queued, task.run.began);
  task.run.ended = std::clamp(outcome.ended, task.run.began, now);
  task.run.transfer = outcome.transfer;
  const bool again =
      outcome.try_elsewhere && task.attempt < stage.replicas.size() && !task.job->replica_in(stage.index);
  if (Replica* const next = again ? stage.available_after(task.replica) : nullptr) {
    hand_over(task, *next, now);
  } else {
    if (outcome.error) task.job->fail_with(stage_failure(stage.name, *outcome.error));
    leave(task, now, nullptr);
  }
  const Lock lock(async_mutex_);
  if (--async_calls_ == 0) async_ended_.notify_all();
}

void Scheduler::hand_over(Task& task, Replica& next, Clock::time_point now) {
  Stage& stage = *task.replica.stage;
  const Entry entry{task.job, now, task.attempt + 1};
  task.job->retried[stage.index] = task.arguments;
  std::ranges::fill(task.arguments, Tensor());
  std::ranges::fill(task.results, Tensor());
  task.replica.meter.end_run(task.run, now);
  stage.free(task);
  next.handed_over.push(entry);
  next.thread->parker.wake();
}

Scheduler::Task* Scheduler::leave(Task& task, Clock::time_point now, const StageThread* self) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  Job& job = *task.job;
  Replica& replica = task.replica;
  Stage& stage = *replica.stage;
  Run& run = task.run;
  for (Tensor& input : task.arguments) {
    run.bytes_in += payload_bytes(input);
    input.clear();
  }
  for (std::size_t i = 0; i < stage.outputs.size(); ++i) {
    Tensor& output = task.results[i];
    run.bytes_out += payload_bytes(output);
    if (reader_counts_[stage.outputs[i]] > 0) job.values[stage.outputs[i]] = std::move(output);
  }
  for (Tensor& output : task.results) output.clear();
  run.then_blocked = !traits_.is_inline && in_flight_.load(kRelaxed) == jobs_.size() &&
                     stage.taken.load(kRelaxed) == started_.load(kRelaxed);
  if (task.skipped) {
    replica.meter.end_without_run(now);
  } else {
    replica.meter.end_run(run, now);
  }
  job.busy.fetch_add((run.ended - run.began).count(), kRelaxed);
  Task* next = nullptr;
  if (!traits_.is_inline) {
    stage.free(task);
    for (Stage* consumer : stage.consumers) {
      if (job.producers_left[consumer->index].fetch_sub(1, std::memory_order_acq_rel) > 1) continue;
      if (Task* const own = consumer->admit(job, now, next == nullptr ? self : nullptr)) next = own;
    }
  }
  if (job.stages_left.fetch_sub(1, std::memory_order_acq_rel) == 1) finish(job);
  return next;
}

void Scheduler::finish(Job& job) {
  if (job.itinerary && start_over(job)) return;
  Answer answer{.error = std::exchange(job.error, std::nullopt),
                .busy = Clock::duration(job.busy.load(std::memory_order_relaxed))};
  answer.outputs.reserve(outputs_.size());
  for (const std::size_t value : outputs_) job.take(value, answer.outputs.emplace_back());
  if (answer.error) answer.outputs.clear();
  Call& call = *job.call;
  if (job.loan) states_->take_back(call.context.sequences, *job.loan, answer);
  in_flight_.fetch_sub(1, std::memory_order_relaxed);
  job.taken.store(false, std::memory_order_release);
  call.finish(std::move(answer));
}

}  // namespace sluice
