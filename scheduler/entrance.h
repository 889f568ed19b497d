#pragma once

#include <thread>

#include "scheduler/rows.h"
#include "scheduler/scheduler.h"

namespace sluice {

// A request at an entrance. Set its members before submitting it, and leave them until it is answered.
class Ticket {
 public:
  // The batch that it ran in, for its first member alone, so that each is counted once.
  using BatchRows = std::optional<std::size_t>;

  virtual ~Ticket() = default;

  // Called exactly once, on any thread, perhaps inside submit or cancel. It must not throw or block for long.
  virtual void answer(Answer answer, BatchRows batch) = 0;

  TensorList inputs;
  Clock::time_point deadline = kNever;

 private:
  friend class Entrance;

  std::optional<Error> reason_to_leave(Clock::time_point now) const;

  Clock::time_point arrived_;
  std::size_t rows_ = 0;  // 0 if it must run alone
  std::atomic<bool> cancelled_ = false;
};

// Where a model's requests wait for the scheduler's credits. It refuses those that do not fit, lets go of
// those that expire or are cancelled, and joins the rest into batches. For stages that prefer few shapes, it
// pads each batch to a power of two rows, or to `max_batch`. All methods are thread-safe.
class Entrance {
 public:
  struct Options {
    std::size_t queue = 0;      // requests that may wait
    std::size_t max_batch = 1;  // in rows; above 1, the model's rows must be independent
    Clock::duration max_batch_delay{};
  };

  // Nothing else may submit to the scheduler.
  Entrance(std::unique_ptr<Scheduler> scheduler, const Options& options);
  ~Entrance();  // answers every request first
  Entrance(const Entrance&) = delete;
  Entrance& operator=(const Entrance&) = delete;

  // Never blocks. `patience` is as in Scheduler::submit.
  void submit(std::shared_ptr<Ticket> ticket, Clock::duration patience = {});

  // What submit would refuse a request with just now, so that it need not be read.
  std::optional<Error> refusal() const;

  // It leaves at once if it waits here, and otherwise before its next stage.
  void cancel(Ticket& ticket);

  // From now on, no request waits for others to join it.
  void hurry();

  // Fails every request where it waits, or before its next stage, and refuses later ones. Does not wait.
  void abort();

  std::size_t waiting() const;
  const Options& options() const { return options_; }
  const Scheduler& scheduler() const { return *scheduler_; }

 private:
  using Tickets = boost::container::small_vector<std::shared_ptr<Ticket>, 1>;
  struct Batch;

  bool has_room() const;
  std::size_t padded_rows(std::size_t rows) const;
  std::optional<Error> refusal_under_lock() const;
  Tickets gather(const std::shared_ptr<Ticket>& like, bool even_if_not_full) const;
  Tickets take_batch();
  void start_batches(std::unique_lock<std::mutex>& lock, Clock::duration patience = {});
  void start(Tickets members, Clock::duration patience);
  void finish(Batch& batch, Answer answer);
  void wake_timer_by(Clock::time_point time);
  void keep_time();

  const Options options_;
  const std::unique_ptr<Scheduler> scheduler_;

  mutable std::mutex mutex_;  // guards the next six
  std::deque<std::shared_ptr<Ticket>> waiting_;
  std::size_t running_ = 0;  // batches
  bool hurried_ = false;
  bool closed_ = false;
  bool ended_ = false;
  Clock::time_point next_alarm_ = kNever;

  std::atomic<bool> aborted_ = false;
  std::condition_variable emptied_;
  std::condition_variable alarm_moved_;
  std::thread timer_;
};

}  // namespace sluice
