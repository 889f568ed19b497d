// How a Scheduler is built from a Flow.

#include <map>
#include <ranges>
#include <set>

#include "core/text.h"
#include "core/thread.h"
#include "scheduler/parts.h"

namespace sluice {
namespace {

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

}  // namespace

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
    add_replicas(stage, std::move(given.replicas), credits);
  }
}

void Scheduler::add_replicas(Stage& stage, std::vector<Flow::Replica> replicas, std::size_t credits) {
  for (auto& [executor, device] : replicas) {
    Replica& replica = stage.replicas.emplace_back(replicas.size() > 1 ? credits : 0);
    replica.stage = &stage;
    replica.executor = std::move(executor);
    replica.device = std::move(device);
    replica.async = as_async(replica.executor);
    prefers_few_shapes_ |= replica.executor->prefers_few_shapes();
    lends_ = lends_ && replica.device.cpus().size() == 1 && replica.executor->has_fixed_cost();
    while (replica.visits.size() < (replica.async != nullptr ? replica.async->depth() : 1))
      replica.visits.emplace_back(*this, replica, stage.inputs.size(), stage.outputs.size());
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

}  // namespace sluice
