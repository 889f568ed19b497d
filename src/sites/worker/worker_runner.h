#pragma once

#include <deque>
#include <thread>

#include "base/scratch_dir.h"
#include "sites/worker/process.h"

namespace sluice::worker {

// A pipeline in a worker process, as the daemon sees it. When the worker ends, it starts another, and runs
// the calls that were in flight again, one at a time, to find the one at fault. Only that one fails.
class WorkerRunner final : public Runner {
 public:
  struct Options {
    std::string model;
    std::vector<std::string> stages;
    std::size_t output_count = 0;
    std::shared_ptr<const ScratchDir> folder;
    Clock::duration longest_start{};

    // For each worker. It is given the details that the first worker replied with, or nothing for that one.
    std::function<std::string(const std::string& details)> task;
  };

  // Waits for the first worker, and throws if that does not get ready.
  explicit WorkerRunner(Options options);
  ~WorkerRunner() override;
  WorkerRunner(const WorkerRunner&) = delete;
  WorkerRunner& operator=(const WorkerRunner&) = delete;

  const std::string& details() const { return details_; }

  void start(Call& call) override;
  void forget(std::uint64_t key) override;
  const Traits& traits() const override { return traits_; }
  BufferPool& input_pool() const override { return *input_pool_; }
  std::vector<StageCounters> counters() const override;
  History history() const override;
  WorkerStatus worker() const override;
  std::optional<std::string> outage() const override;
  void reset_counters(std::size_t /*kept_runs*/) override {
  }  // each worker does that itself, after its warm-up

 private:
  struct Slot;
  struct Outputs;

  // On the supervisor's thread, or in the constructor.
  Ready start_worker();
  void supervise();
  Ending listen();
  void handle(RunEnded ended);
  void blame(const Ending& ending);
  bool restart();
  std::string open_stages() const;
  void fail_pending(const std::optional<Error>& error);

  void send_pending() SLUICE_REQUIRES(mutex_);
  void refresh(bool history) const SLUICE_REQUIRES(mutex_);
  void finish(Slot& slot, Answer answer);

  const Options options_;
  const std::shared_ptr<SharedHeap> inputs_;
  const std::shared_ptr<BufferPool> input_pool_;
  Traits traits_;
  std::string details_;
  std::vector<std::unique_ptr<Slot>> slots_;

  // The supervisor changes these only while `up_` is null, and others use them only while it is not.
  std::shared_ptr<Outputs> outputs_;
  std::unique_ptr<Process> process_;
  Clock::duration start_time_{};  // of the latest worker
  Clock::time_point ready_at_;

  mutable Mutex mutex_;
  Process* up_ SLUICE_GUARDED_BY(mutex_) = nullptr;  // the worker, while it takes calls
  std::vector<Slot*> free_ SLUICE_GUARDED_BY(mutex_);
  std::deque<Slot*> pending_ SLUICE_GUARDED_BY(mutex_);
  std::vector<Slot*> sent_ SLUICE_GUARDED_BY(mutex_);
  bool worker_is_fresh_ SLUICE_GUARDED_BY(mutex_) = true;
  std::optional<Error> cannot_start_ SLUICE_GUARDED_BY(mutex_);
  std::optional<std::string> outage_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t restarts_ SLUICE_GUARDED_BY(mutex_) = 0;
  int failed_starts_ SLUICE_GUARDED_BY(mutex_) = 0;
  Clock::time_point down_since_ SLUICE_GUARDED_BY(mutex_);
  bool closing_ SLUICE_GUARDED_BY(mutex_) = false;

  std::vector<StageCounters> counters_ SLUICE_GUARDED_BY(mutex_);
  History history_ SLUICE_GUARDED_BY(mutex_);
  mutable std::uint64_t queries_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::uint64_t reports_ SLUICE_GUARDED_BY(mutex_) = 0;
  mutable Clock::time_point report_due_ SLUICE_GUARDED_BY(mutex_);

  mutable Condition changed_;
  std::thread supervisor_;
};

}  // namespace sluice::worker
