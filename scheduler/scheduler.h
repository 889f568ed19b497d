#pragma once

#include <memory>

#include "scheduler/async_executor.h"
#include "scheduler/flow.h"
#include "scheduler/runner.h"
#include "scheduler/state_store.h"

namespace sluice {

// Streams calls through a Flow on pinned threads of this process, or runs each on its caller's thread.
//
// A call keeps one of a fixed number of credits until it is finished. Each stage's queue has room for every
// credit, so no stage ever waits to pass on its results, no shape of graph can deadlock, and the tensors
// alive at once are bounded.
class Scheduler final : public Runner {
 public:
  struct OpenRun {
    std::size_t stage = 0;
    const Call* call = nullptr;  // only to compare: it may be finished by now
    Clock::time_point began;
  };

  explicit Scheduler(Flow flow);
  ~Scheduler() override;
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void start(Call& call) override;
  void forget(std::uint64_t key) override;
  const Traits& traits() const override { return traits_; }
  std::vector<StageCounters> counters() const override;
  History history() const override;
  std::optional<std::string> outage() const override;
  void reset_counters(std::size_t kept_runs) override;

  // The runs that executors are working on.
  std::vector<OpenRun> open_runs() const;  // but for those that their executors watch

  // Keeps the number of each stage's open runs there, for another process to read after a crash. Call this
  // before the first call.
  void publish_open_runs(std::span<std::atomic<int>> by_stage) { published_ = by_stage; }

 private:
  struct Job;
  struct Entry;
  struct Stage;
  struct Replica;
  struct Task;
  struct StageThread;

  void wire(Flow flow);
  void add_replicas(Stage& stage, std::vector<Flow::Replica> replicas);
  void assign_threads();
  void start_threads();
  void stop_threads();

  StateStore::Replicas choose_replicas(std::uint64_t key) const;
  StateStore::Replicas replicas_of_lane(std::uint64_t lane) const;
  Job& take_credit(Call& call);
  void begin(Job& job, TensorList inputs);
  bool start_over(Job& job);
  void work(StageThread& self);
  static Task* take_next(StageThread& self);
  void mark_running(Task& task, const Call* call);

  // `self` is the calling thread if it is a stage thread. These give the job's next task if that thread is to
  // run it at once.
  Task* execute(Task& task, const StageThread* self);
  Task* leave(Task& task, Clock::time_point now, const StageThread* self);

  void finish_async(Task& task, const AsyncExecutor::Outcome& outcome);
  static void hand_over(Task& task, Replica& next, Clock::time_point now);
  void finish(Job& job);

  // Fixed once the threads start.
  Traits traits_;
  std::size_t input_count_ = 0;
  std::vector<std::size_t> outputs_;
  std::vector<int> reader_counts_;  // by value; an output of the flow counts as a reader
  std::span<std::atomic<int>> published_;
  std::unique_ptr<StateStore> states_;  // null without states
  std::optional<std::size_t> lane_input_;
  decltype(Flow::make_itinerary) make_itinerary_;
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<std::unique_ptr<StageThread>> threads_;
  std::vector<std::unique_ptr<Stage>> stages_;  // after the threads, which an executor may wake until it ends

  // To tell a stage that is blocked from one that is starved.
  std::atomic<std::size_t> in_flight_ = 0;
  std::atomic<std::uint64_t> started_ = 0;

  Mutex async_mutex_;
  Condition async_ended_;
  std::size_t async_calls_ SLUICE_GUARDED_BY(async_mutex_) = 0;  // whose threads may still touch the stages

  std::atomic<bool> stopping_ = false;
};

}  // namespace sluice
