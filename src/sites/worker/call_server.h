#pragma once

#include <unordered_map>

#include "scheduler/scheduler.h"
#include "sites/worker/memory_limit.h"
#include "sites/worker/process.h"

namespace sluice::worker {

// A serving worker's main thread. It starts the daemon's calls on a scheduler, and watches over them. If a
// run is stuck, ignores a stop, loses its GPU or takes too much memory, it tells the daemon and ends the
// process.
class CallServer {
 public:
  struct Options {
    std::vector<std::string> stages;
    std::optional<std::uint64_t> max_memory;
    Clock::duration stuck_after{};
  };

  // Make it before the first tensor: it moves the global BufferPool to shared memory.
  CallServer(DaemonLink& daemon, Options options);
  ~CallServer();
  CallServer(const CallServer&) = delete;
  CallServer& operator=(const CallServer&) = delete;

  // For Scheduler::publish_open_runs.
  std::span<OpenRunCount> open_run_counts() const;

  // Replies that it is ready, and serves until it is told to quit. The scheduler must be idle, and end before
  // this object does.
  void serve(Scheduler& scheduler, std::string details);

 private:
  class Call;

  void handle(const StartRun& start);
  void handle(const StopRun& stop);
  void handle(const Release& release);
  void handle(const Forget& forget) { scheduler_->forget(forget.key); }
  void handle(const Query& query);
  void handle(const Quit& /*quit*/) { quitting_ = true; }

  void answer(Call& call, Answer answer);
  void watch_runs(Clock::time_point now);
  void watch_gpu();
  void require_room_for(std::size_t bytes) const;
  void send_heartbeat();
  [[noreturn]] void give_up(const Ending& ending);

  DaemonLink& daemon_;
  const Options options_;
  const Clock::time_point began_ = Clock::now();
  MemoryLimit memory_;
  const SharedHeap inputs_;
  const std::shared_ptr<SharedHeap> outputs_;

  Scheduler* scheduler_ = nullptr;
  std::vector<std::unique_ptr<Call>> calls_;  // by slot
  Clock::duration time_to_stop_{};            // a run that ignores a stop for this long ends the worker
  bool quitting_ = false;
  std::atomic<int> in_flight_ = 0;
  std::atomic<bool> told_of_outage_ = false;

  Mutex mutex_;
  std::uint64_t answers_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::unordered_map<std::uint64_t, TensorList> held_outputs_ SLUICE_GUARDED_BY(mutex_);  // by answer
};

}  // namespace sluice::worker
