#pragma once

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "base/parker.h"
#include "engines/tvm/host/abi.h"

namespace sluice::tvm {

// Runs kernels' parallel loops on the thread that called the kernel and on pinned helpers.
//
// A loop is cut into many more tasks than there are threads. Each thread works through its own run of them,
// and then takes what is left of the others', so a slow or sleeping core does not hold up the rest.
class ThreadTeam {
 public:
  struct Options {
    std::vector<int> cpus;  // one for each thread; the first is the calling thread's
    bool spin = true;       // helpers spin between the loops of one run
    bool lockstep = false;  // tasks may meet at a barrier, so each thread must get exactly one
  };

  explicit ThreadTeam(const Options& options);
  ~ThreadTeam();
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;

  // While a Scope lives, the team runs the loops that its thread launches. A team has one Scope at a time.
  class Scope {
   public:
    explicit Scope(ThreadTeam& team);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    ThreadTeam& team_;
  };

  // Outside a scope, and inside a task, the loop runs as one task.
  static int launch(Task task, void* closure);

  // Returns when all of the group's tasks have arrived, or one has failed.
  static int barrier(TaskGroup& group);

  // For the DivisionGuard of every thread of the team.
  std::atomic<bool>& trapped() { return trapped_; }

 private:
  struct alignas(64) Member {
    std::atomic<int> taken;  // how many of this member's tasks have been claimed
    Parker parker;
    std::thread thread;  // none for the caller
  };

  int share_out(Task task, void* closure);
  void help(std::size_t self);
  void take_tasks(std::size_t self);
  bool has_tasks(std::size_t self) const;
  void wake_helpers();
  void stop();

  const bool spin_;
  const bool lockstep_;
  const int tasks_each_;
  std::vector<Member> members_;

  // The current loop. Taking a task publishes these, and the loop cannot end until that task is reported.
  TaskGroup group_;
  Task task_ = nullptr;
  void* closure_ = nullptr;

  alignas(64) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> failed_ = false;
  std::string error_;  // written by whoever set `failed_`
  std::atomic<int> arrivals_ = 0;
  std::atomic<unsigned> barriers_passed_ = 0;

  alignas(64) std::atomic<bool> in_scope_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> trapped_ = false;
};

}  // namespace sluice::tvm
