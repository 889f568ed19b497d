#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/async_executor.h"
#include "core/error.h"
#include "scheduler/flow.h"
#include "scheduler/meter.h"

namespace sluice {

struct Answer {
  std::vector<Tensor> outputs;
  std::optional<Error> error;  // if set, there are no outputs
  Clock::duration busy{};      // the sum of its stages' runs
};

Error shutting_down();
Error queue_is_full(std::size_t limit);

// Streams requests through a Flow on pinned threads.
//
// A request needs one of a fixed number of credits to enter, and keeps it until it is answered. Each
// stage's queue has room for every credit, so no stage ever waits to pass on its results, no shape of
// graph can deadlock, and the tensors alive at once are bounded. All methods are thread-safe.
class Scheduler {
 public:
  // Called exactly once for each request: on a worker or an executor's thread, or inside submit for a
  // refusal, or in a call with patience. It may submit without patience, but must not throw, block for long,
  // or stop the scheduler.
  using Callback = std::function<void(Answer)>;

  // Asked before each stage and during a remote one, on any thread. Once it says no, the request fails.
  class Interest {
   public:
    virtual ~Interest() = default;
    virtual bool lasts(Clock::time_point now) const = 0;
    virtual Clock::time_point deadline() const { return kNever; }  // it lasts no longer
  };

  // Up to `queue_limit` requests may wait for a credit. More are refused.
  Scheduler(Flow flow, std::size_t queue_limit);
  ~Scheduler();  // drains
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // Never waits. `interest` must live until the callback.
  //
  // Waking a worker can cost more than a small model does. So if every stage has a fixed cost, and together
  // they have been seen to take less than `patience`, the caller runs them itself, on replicas that are free.
  void submit(std::vector<Tensor> inputs, Callback callback, const Interest* interest = nullptr,
              Clock::duration patience = {});
  std::future<Answer> submit(std::vector<Tensor> inputs);

  // On the same terms, the caller runs a request that waits for a stage, if there is one.
  void help(Clock::duration patience);

  // Submits and waits. Throws the request's error. Not for use in a callback.
  std::vector<Tensor> run(std::vector<Tensor> inputs);

  // Refuses new requests, and returns when every accepted one has been run and answered. A callback inside
  // submit or help is its caller's to wait for.
  void drain();

  std::size_t credits() const { return jobs_.size(); }
  std::size_t full_load() const;  // the requests in flight that leave no worker without its next one
  std::vector<StageCounters> counters() const;
  History history() const;

  // Whether the executor of any replica does.
  bool prefers_few_shapes() const { return prefers_few_shapes_; }

  // Names a stage of which no replica is available, and says why.
  std::optional<std::string> outage() const;

  // While no request is in flight. From now on, each replica remembers its last `kept_runs`.
  void reset_counters(std::size_t kept_runs = kKeptRuns);

 private:
  struct Job;
  struct Entry;
  struct Carrier;
  struct Stage;
  struct Replica;
  struct Visit;
  struct Worker;
  struct Request {
    std::vector<Tensor> inputs;
    Callback callback;
    const Interest* interest = nullptr;
  };

  void wire(Flow flow, std::size_t credits);
  void add_replicas(Stage& stage, std::vector<Flow::Replica> replicas, std::size_t credits);
  void assign_workers();
  void start_workers();

  Carrier carrier_with(Clock::duration patience) const;

  // Those that return a visit give the request's next one, if the carrier is to run it.
  Visit* start(Job& job, Request request, const Carrier& carrier);
  static void pass_on(Job& job, Stage& stage, Clock::time_point now, const Carrier& carrier, Visit*& next);
  void carry(Visit* visit, const Carrier& carrier);
  void work(Worker& worker);
  static Visit* take_next(Worker& worker);
  Visit* execute(Visit& visit, const Carrier& carrier);
  void finish_async(Visit& visit, const AsyncExecutor::Outcome& outcome);
  Visit* leave(Visit& visit, Clock::time_point now, const Carrier& carrier);
  static void hand_over(Visit& visit, Replica& next, Clock::time_point now);
  void finish(Job& job);

  const std::size_t queue_limit_;

  // Fixed once the workers start.
  std::size_t input_count_ = 0;
  bool lends_ = true;  // its replicas to submitters
  bool prefers_few_shapes_ = false;
  std::vector<std::size_t> outputs_;
  std::vector<int> reader_counts_;  // by value; an output of the flow counts as a reader
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::unique_ptr<Stage>> stages_;  // after the workers, which an executor may wake until it ends

  std::mutex admission_mutex_;  // guards the next three
  std::vector<Job*> free_jobs_;
  std::deque<Request> waiting_;
  bool closed_ = false;
  std::condition_variable all_answered_;
  std::atomic<std::size_t> open_calls_ = 0;  // to AsyncExecutors; it falls only under that lock

  // To tell a stage that is blocked from one that is starved.
  std::atomic<bool> out_of_credits_ = false;
  std::atomic<std::uint64_t> started_ = 0;

  std::atomic<Clock::duration> shortest_ = Clock::duration::max();  // of all stages together, if it lends

  std::atomic<bool> stopping_ = false;
  std::once_flag joined_;
};

}  // namespace sluice
