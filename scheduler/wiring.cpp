// How a Scheduler is built from a Flow.

#include <map>
#include <ranges>
#include <set>

#include "base/text.h"
#include "base/thread.h"
#include "platform/affinity.h"
#include "scheduler/parts.h"

namespace sluice {
namespace {

AsyncExecutor* as_async(const std::unique_ptr<Executor>& executor) {
  return dynamic_cast<AsyncExecutor*>(executor.get());
}

// The requests that each replica can run and one to pick up next, and slack for uneven stages.
std::size_t credits_for(const Flow& flow) {
  if (flow.is_inline) return flow.stages.front().replicas.size();
  std::size_t credits = 2;
  for (const Flow::Stage& stage : flow.stages) {
    for (const Flow::Replica& replica : stage.replicas) {
      const AsyncExecutor* async = as_async(replica.executor);
      credits += (async != nullptr ? async->depth() : 1) + 1;
    }
  }
  return credits;
}

}  // namespace

Scheduler::Scheduler(Flow flow) : traits_{.credits = credits_for(flow), .is_inline = flow.is_inline} {
  wire(std::move(flow));
  while (jobs_.size() < traits_.credits)
    jobs_.push_back(std::make_unique<Job>(jobs_.size(), reader_counts_.size(), stages_.size()));
  if (traits_.is_inline) {
    traits_.full_load = traits_.parallel_runs = traits_.credits;
    return;
  }
  assign_threads();
  try {
    start_threads();
  } catch (...) {
    stop_threads();
    throw;
  }
}

Scheduler::~Scheduler() {
  stop_threads();
  states_.reset();  // before the devices that hold them
}

void Scheduler::wire(Flow flow) {
  input_count_ = flow.input_count;
  outputs_ = std::move(flow.outputs);
  lane_input_ = flow.lane_input;
  make_itinerary_ = std::move(flow.make_itinerary);
  std::size_t value_count = input_count_;
  for (const Flow::Stage& stage : flow.stages) value_count += stage.outputs.size();
  reader_counts_.resize(value_count);
  for (const std::size_t value : outputs_) ++reader_counts_.at(value);

  std::vector<Stage*> producer_of(value_count);
  for (Flow::Stage& given : flow.stages) {
    Stage& stage = *stages_.emplace_back(std::make_unique<Stage>(traits_.credits));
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
    add_replicas(stage, std::move(given.replicas));
  }
  for (const Flow::State& state : flow.states) stages_.at(state.stage)->has_state = true;
  if (flow.states.empty()) return;
  states_ = std::make_unique<StateStore>(std::move(flow.states), flow.max_state_bytes,
                                         [this](std::uint64_t key) { return choose_replicas(key); });
}

void Scheduler::add_replicas(Stage& stage, std::vector<Flow::Replica> replicas) {
  for (auto& [executor, device] : replicas) {
    Replica& replica = stage.replicas.emplace_back(replicas.size() > 1 ? traits_.credits : 0);
    replica.stage = &stage;
    replica.executor = std::move(executor);
    replica.device = std::move(device);
    replica.async = as_async(replica.executor);
    traits_.prefers_few_shapes |= replica.executor->prefers_few_shapes();
    while (replica.tasks.size() < (replica.async != nullptr ? replica.async->depth() : 1))
      replica.tasks.emplace_back(*this, replica, stage.inputs.size(), stage.outputs.size());
  }
}

// Replicas confined to the same single core share a thread, so a hop between them is a call.
void Scheduler::assign_threads() {
  std::map<int, StageThread*> by_core;
  for (const auto& stage : stages_ | std::views::reverse) {
    for (Replica& replica : stage->replicas) {
      const std::vector<int> cpus = replica.device.cpus();
      StageThread* own = nullptr;
      StageThread*& thread = cpus.size() == 1 ? by_core[cpus.front()] : own;
      if (thread == nullptr) thread = threads_.emplace_back(std::make_unique<StageThread>()).get();
      if (!cpus.empty()) thread->cpu = cpus.front();  // the executor's own threads take the others
      thread->replicas.push_back(&replica);
      replica.thread = thread;
    }
  }
  for (const auto& thread : threads_) traits_.full_load += thread->replicas.front()->tasks.size() + 1;
  traits_.parallel_runs = traits_.full_load - threads_.size();
  traits_.places = 0;
  for (const auto& thread : threads_) {
    const AsyncExecutor* async = thread->replicas.front()->async;
    traits_.places += async != nullptr ? async->places() : 1;
  }
}

void Scheduler::start_threads() {
  for (const auto& stage : stages_) {
    std::vector<StageThread*> own;
    for (const Replica& replica : stage->replicas) own.push_back(replica.thread);
    for (const Replica& replica : stage->replicas) {
      if (replica.async == nullptr) continue;
      replica.async->watch(
          [own] { std::ranges::for_each(own, [](StageThread* thread) { thread->parker.wake(); }); });
    }
  }
  for (const auto& thread : threads_) {
    thread->handle = std::thread([this, &own = *thread] { work(own); });
    name_thread(thread->handle.native_handle(), thread->replicas.back()->stage->name);
    if (const std::optional<int> cpu = thread->cpu) pin_thread(thread->handle.native_handle(), *cpu);
  }
}

void Scheduler::stop_threads() {
  {
    const Lock lock(async_mutex_);
    while (async_calls_ > 0) async_ended_.wait(async_mutex_);
  }
  stopping_.store(true);
  for (const auto& thread : threads_) {
    thread->parker.wake();
    if (thread->handle.joinable()) thread->handle.join();
  }
}

}  // namespace sluice
