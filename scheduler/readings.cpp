// What a Scheduler tells of its work.

#include "base/text.h"
#include "scheduler/parts.h"

namespace sluice {

std::vector<Scheduler::OpenRun> Scheduler::open_runs() const {
  std::vector<OpenRun> runs;
  for (const auto& stage : stages_) {
    for (const Replica& replica : stage->replicas) {
      if (replica.executor->ends_overdue_runs()) continue;
      for (const Task& task : replica.tasks) {
        if (const Call* const call = task.running.load())
          runs.push_back({stage->index, call, task.running_since.load()});
      }
    }
  }
  return runs;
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
      own.most_at_once += replica.tasks.size();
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
