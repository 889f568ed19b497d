#include "engines/tvm/host/thread_team.h"

#include <algorithm>
#include <utility>

#include "base/thread.h"
#include "engines/tvm/host/last_error.h"
#include "engines/tvm/host/workspace.h"
#include "platform/affinity.h"
#include "platform/division_guard.h"
#include "platform/fresh_page.h"

namespace sluice::tvm {
namespace {

// Generated code rounds a task's share of a loop up, so tasks must be small for their sum to be even.
constexpr int kTasksForEachThread = 32;

thread_local ThreadTeam* team_in_scope = nullptr;

}  // namespace

ThreadTeam::ThreadTeam(const Options& options)
    : spin_(options.spin),
      lockstep_(options.lockstep),
      tasks_each_(options.lockstep ? 1 : kTasksForEachThread),
      members_(std::max<std::size_t>(options.cpus.size(), 1)),
      group_{this, tasks_each_ * static_cast<int>(members_.size())} {
  for (Member& member : members_) member.taken.store(tasks_each_);
  try {
    for (std::size_t i = 1; i < members_.size(); ++i) {
      members_[i].thread = std::thread([this, i] { help(i); });
      name_thread(members_[i].thread.native_handle(), "intra-op");
      pin_thread(members_[i].thread.native_handle(), options.cpus[i]);
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadTeam::~ThreadTeam() {
  stop();
}

void ThreadTeam::stop() {
  stopping_.store(true);
  wake_helpers();
  for (Member& member : members_) {
    if (member.thread.joinable()) member.thread.join();
  }
}

void ThreadTeam::wake_helpers() {
  for (Member& member : members_) member.parker.wake();
}

ThreadTeam::Scope::Scope(ThreadTeam& team) : team_(team) {
  if (team.members_.size() == 1) return;
  team_in_scope = &team;
  team.in_scope_.store(true, std::memory_order_relaxed);
}

ThreadTeam::Scope::~Scope() {
  team_in_scope = nullptr;
  team_.in_scope_.store(false, std::memory_order_relaxed);
}

int ThreadTeam::launch(Task task, void* closure) {
  ThreadTeam* const team = std::exchange(team_in_scope, nullptr);
  TaskGroup alone{nullptr, 1};
  const int status = team != nullptr ? team->share_out(task, closure)
                                     : on_fresh_stack_page([&] { return task(0, &alone, closure); });
  team_in_scope = team;
  return status;
}

int ThreadTeam::share_out(Task task, void* closure) {
  task_ = task;
  closure_ = closure;
  unfinished_.store(group_.task_count, std::memory_order_relaxed);
  for (Member& member : members_) member.taken.store(0);
  wake_helpers();
  take_tasks(0);
  while (unfinished_.load(std::memory_order_acquire) > 0) std::this_thread::yield();
  if (!failed_.load(std::memory_order_relaxed)) return 0;
  last_error() = std::move(error_);
  failed_.store(false, std::memory_order_relaxed);
  arrivals_.store(0, std::memory_order_relaxed);
  return -1;
}

void ThreadTeam::take_tasks(std::size_t self) {
  int finished = 0;
  for (std::size_t step = 0; step < (lockstep_ ? 1 : members_.size()); ++step) {
    const std::size_t owner = (self + step) % members_.size();
    std::atomic<int>& taken = members_[owner].taken;
    while (taken.load(std::memory_order_relaxed) < tasks_each_) {
      const int index = taken.fetch_add(1, std::memory_order_acquire);
      if (index >= tasks_each_) break;
      const int task = (static_cast<int>(owner) * tasks_each_) + index;
      const int status = on_fresh_stack_page([&] { return task_(task, &group_, closure_); });
      if (status != 0 && !failed_.exchange(true)) error_ = last_error();
      ++finished;
    }
  }
  if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
}

bool ThreadTeam::has_tasks(std::size_t self) const {
  const auto has_some = [&](const Member& member) { return member.taken.load() < tasks_each_; };
  return lockstep_ ? has_some(members_[self]) : std::ranges::any_of(members_, has_some);
}

void ThreadTeam::help(std::size_t self) {
  const DivisionGuard guard(trapped_);
  while (!stopping_.load()) {
    if (has_tasks(self)) {
      Workspace::of_this_thread().free_all();
      take_tasks(self);
    } else if (spin_ && in_scope_.load(std::memory_order_relaxed)) {
      std::this_thread::yield();
    } else {
      members_[self].parker.wait_for([&] { return has_tasks(self) || stopping_.load(); });
    }
  }
}

int ThreadTeam::barrier(TaskGroup& group) {
  auto* const team = static_cast<ThreadTeam*>(group.barrier);
  if (team == nullptr) return 0;
  const unsigned passed = team->barriers_passed_.load();
  if (team->arrivals_.fetch_add(1) + 1 == group.task_count) {
    team->arrivals_.store(0);
    team->barriers_passed_.fetch_add(1);
  }
  while (team->barriers_passed_.load() == passed) {
    if (team->failed_.load()) return -1;
    std::this_thread::yield();
  }
  return 0;
}

}  // namespace sluice::tvm
