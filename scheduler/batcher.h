#pragma once

#include <deque>
#include <functional>
#include <future>

#include "base/background_thread.h"
#include "scheduler/runner.h"
#include "scheduler/sequences.h"
#include "tensor/padding.h"

namespace sluice {

// Set a request's members before submitting it, and leave them until it is answered.
class Request {
 public:
  // The size of the batch that it ran in. Only one member gets it, so that each batch is counted once.
  using BatchRows = std::optional<std::size_t>;

  virtual ~Request() = default;

  // Called exactly once, on any thread, perhaps inside submit or cancel. It must not throw or block for long.
  virtual void answer(Answer answer, BatchRows batch) = 0;

  TensorList inputs;
  bool keeps_inputs = false;  // otherwise each may go as soon as its last stage has read it
  Clock::time_point deadline = kNever;
  const void* sender = nullptr;  // the same for all requests of one client
  SequenceTag sequence;

 private:
  friend class Batcher;

  Clock::time_point arrived_;
  std::size_t rows_ = 0;         // 0 if it must run alone
  std::size_t length_ = 0;       // 0 if it must not be padded
  std::size_t passed_over_ = 0;  // the batches that began while it was the oldest
  Sequences::Place place_;       // until it is answered
  std::uint64_t key_ = 0;        // of its sequence
  std::atomic<bool> cancelled_ = false;
};

// A pipeline's one admission queue. Requests wait here for the runner's credits. It refuses those that do not
// fit, or the newest of a client with more than its share, answers those that expire or are cancelled and
// stops their runs, and joins the rest into batches. For stages that prefer few shapes, it pads each batch to
// a power of two rows, or to `max_batch`. The requests of a sequence run one after another. Thread-safe.
class Batcher {
 public:
  struct Options {
    std::size_t queue = 0;      // requests that may wait
    std::size_t max_batch = 1;  // in rows; above 1, the model's rows must be independent
    Clock::duration max_batch_delay{};
    std::size_t max_in_flight = std::numeric_limits<std::size_t>::max();  // at this, submit blocks
    std::function<bool(const TensorList&)> may_join;  // if set, a request that it refuses runs alone
    std::shared_ptr<const Padding> padding;           // if set, requests of near lengths are joined too
    std::optional<SequenceLimits> sequences;          // if set, every request is part of a sequence
  };

  Batcher(std::unique_ptr<Runner> runner, const Options& options);
  ~Batcher();  // answers every request first
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;

  // Only while no request is in flight.
  void configure(const Options& options);

  void submit(std::shared_ptr<Request> request);
  void submit(TensorList inputs, std::function<void(Answer)> answered, Clock::time_point deadline = kNever);
  std::future<Answer> submit(TensorList inputs, SequenceTag sequence = {});

  // Submits and waits. Throws the request's error. Not for use inside an answer.
  TensorList run(TensorList inputs);

  // What submit would refuse a request with just now, so that it need not be read.
  std::optional<Error> refusal(const void* sender) const;

  // Answers the request at once, unless it has been answered.
  void cancel(Request& request);

  // From now on, no request waits for others to join it.
  void hurry();

  // Fails every request, and refuses later ones. Does not wait for their runs to stop.
  void abort();

  bool is_closed() const;

  bool has_sequence(const SequenceTag& tag) const;

  // These take no more requests. Those that wait still run.
  void close_sequence(const SequenceTag& tag);
  void close_sequences();

  // Ends the sequence of a request that has failed outside the batcher, before it came here or after.
  void abandon_sequence(const Request& request);

  Sequences::Usage sequence_usage() const;
  std::size_t waiting() const;
  Options options() const;
  Runner& runner() const { return *runner_; }

 private:
  using Requests = boost::container::small_vector<std::shared_ptr<Request>, 1>;
  struct Batch;

  bool has_free_credit() const SLUICE_REQUIRES(mutex_);
  bool has_room() const SLUICE_REQUIRES(mutex_);
  const Request* makes_way_for(const void* sender) const SLUICE_REQUIRES(mutex_);
  std::optional<Error> refusal_under_lock(const void* sender) const SLUICE_REQUIRES(mutex_);
  Requests gather(const std::shared_ptr<Request>& like, bool even_if_not_full) const SLUICE_REQUIRES(mutex_);
  void keep_to_share(Requests& members) const SLUICE_REQUIRES(mutex_);
  Requests gather_padded(bool even_if_not_full) SLUICE_REQUIRES(mutex_);
  Requests take_batch() SLUICE_REQUIRES(mutex_);
  void admit_to_sequence(Request& request) SLUICE_REQUIRES(mutex_);
  void release_held() SLUICE_REQUIRES(mutex_);
  void dispatch() SLUICE_REQUIRES(mutex_);
  void start(Batch& batch, const Requests& members) SLUICE_REQUIRES(mutex_);
  void join(Batch& batch, const Requests& members, std::size_t least_rows) const;
  static std::optional<std::vector<TensorList>> split(const Batch& batch, const TensorList& outputs);
  void finish(Batch& batch, Answer answer);
  void withdraw(const std::function<bool(const Request&)>& leaves, const Error& why) SLUICE_REQUIRES(mutex_);
  void wake_timer_by(Clock::time_point time) SLUICE_REQUIRES(mutex_);
  void keep_time();

  std::unique_ptr<Runner> runner_;
  std::vector<std::unique_ptr<Batch>> batches_;  // one for each credit

  mutable Mutex mutex_;
  Options options_ SLUICE_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Request>> waiting_ SLUICE_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Request>> held_
      SLUICE_GUARDED_BY(mutex_);  // until their turn in their sequence
  std::unique_ptr<Sequences> sequences_ SLUICE_GUARDED_BY(mutex_);
  std::vector<Batch*> free_ SLUICE_GUARDED_BY(mutex_);
  std::size_t unanswered_ SLUICE_GUARDED_BY(mutex_) = 0;
  bool hurried_ SLUICE_GUARDED_BY(mutex_) = false;
  bool closed_ SLUICE_GUARDED_BY(mutex_) = false;
  Clock::time_point next_alarm_ SLUICE_GUARDED_BY(mutex_) = kNever;

  Condition answered_;
  Condition alarm_moved_;
  BackgroundThread timer_{mutex_, alarm_moved_};
};

}  // namespace sluice
