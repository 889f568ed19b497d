#include "scheduler/entrance.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/thread.h"

namespace sluice {

std::optional<Error> Ticket::reason_to_leave(Clock::time_point now) const {
  if (now >= deadline) return Error(ErrorCode::kDeadline, "the request's deadline passed before its answer");
  if (cancelled_.load()) return Error(ErrorCode::kCancelled, "the client gave up the request");
  return std::nullopt;
}

// It goes on for as long as one member wants its answer.
struct Entrance::Batch final : Scheduler::Interest {
  Batch(const Entrance& owner, Tickets tickets) : entrance(owner), members(std::move(tickets)) {}

  bool lasts(Clock::time_point now) const override {
    return !entrance.aborted_.load(std::memory_order_relaxed) &&
           std::ranges::any_of(members, [&](const auto& member) { return !member->reason_to_leave(now); });
  }

  Clock::time_point deadline() const override {
    return std::ranges::max(members, {}, [](const auto& member) { return member->deadline; })->deadline;
  }

  bool is_joined() const { return members.size() > 1 || padding > 0; }

  const Entrance& entrance;
  Tickets members;
  std::size_t padding = 0;  // in rows, after the members'
};

Entrance::Entrance(std::unique_ptr<Scheduler> scheduler, const Options& options)
    : options_(options), scheduler_(std::move(scheduler)), timer_([this] { keep_time(); }) {
  name_thread(timer_.native_handle(), "entrance");
}

Entrance::~Entrance() {
  std::unique_lock lock(mutex_);
  closed_ = hurried_ = true;
  wake_timer_by(Clock::now());  // starting a batch can throw, so that is left to the timer
  emptied_.wait(lock, [&] { return waiting_.empty() && running_ == 0; });
  ended_ = true;
  alarm_moved_.notify_one();
  lock.unlock();
  timer_.join();
  scheduler_->drain();
}

// While a credit is free, those who wait are only gathering into a batch.
bool Entrance::has_room() const {
  return waiting_.size() < options_.queue + (running_ < scheduler_->credits() ? options_.max_batch : 0);
}

std::optional<Error> Entrance::refusal_under_lock() const {
  if (closed_) return shutting_down();
  if (has_room()) return std::nullopt;
  return queue_is_full(options_.queue);
}

std::optional<Error> Entrance::refusal() const {
  const std::scoped_lock lock(mutex_);
  return refusal_under_lock();
}

std::size_t Entrance::waiting() const {
  const std::scoped_lock lock(mutex_);
  return waiting_.size();
}

std::size_t Entrance::padded_rows(std::size_t rows) const {
  if (rows == 0 || rows >= options_.max_batch || !scheduler_->prefers_few_shapes()) return rows;
  return std::min(std::bit_ceil(rows), options_.max_batch);
}

void Entrance::submit(std::shared_ptr<Ticket> ticket, Clock::duration patience) {
  ticket->arrived_ = Clock::now();
  ticket->rows_ = options_.max_batch > 1 ? rows_of(ticket->inputs) : 0;
  std::unique_lock lock(mutex_);
  std::optional<Error> error = ticket->reason_to_leave(ticket->arrived_);
  if (!error) error = refusal_under_lock();
  if (error) {
    lock.unlock();
    ticket->answer({.error = std::move(error)}, {});
    return;
  }
  const Clock::time_point deadline = ticket->deadline;
  waiting_.push_back(std::move(ticket));
  start_batches(lock, patience);
  if (waiting_.empty()) return;
  wake_timer_by(deadline);
  lock.unlock();
  // Two for one, so that a backlog of short requests ends, and later ones need no worker.
  scheduler_->help(patience);
  scheduler_->help(patience);
}

void Entrance::cancel(Ticket& ticket) {
  ticket.cancelled_.store(true);
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(waiting_, &ticket, &std::shared_ptr<Ticket>::get);
  if (found == waiting_.end()) return;
  const std::shared_ptr<Ticket> leaving = std::move(*found);
  waiting_.erase(found);
  start_batches(lock);
  lock.unlock();
  leaving->answer({.error = leaving->reason_to_leave(Clock::now())}, {});
}

void Entrance::abort() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  aborted_.store(true);
  const auto dropped = std::exchange(waiting_, {});
  emptied_.notify_all();
  lock.unlock();
  for (const auto& ticket : dropped) ticket->answer({.error = shutting_down()}, {});
}

void Entrance::hurry() {
  std::unique_lock lock(mutex_);
  hurried_ = true;
  start_batches(lock);
}

// The oldest requests that can run with this one. None if the batch has to be full and is not.
Entrance::Tickets Entrance::gather(const std::shared_ptr<Ticket>& like, bool even_if_not_full) const {
  const auto runs_alone = [&](const auto& ticket) {
    return ticket->rows_ == 0 || ticket->rows_ >= options_.max_batch;
  };
  if (runs_alone(like)) return {like};
  Tickets members;
  std::size_t rows = 0;
  for (const auto& other : waiting_) {
    if (runs_alone(other) || !joinable(like->inputs, other->inputs)) continue;
    rows += other->rows_;
    if (rows <= options_.max_batch) members.push_back(other);
    if (rows >= options_.max_batch) return members;
  }
  return even_if_not_full ? members : Tickets();
}

// The oldest request's batch if it is full or due, or else one that the newest has just filled.
Entrance::Tickets Entrance::take_batch() {
  const Clock::time_point due = waiting_.front()->arrived_ + options_.max_batch_delay;
  Tickets members = gather(waiting_.front(), hurried_ || !has_room() || Clock::now() >= due);
  if (members.empty()) members = gather(waiting_.back(), false);
  if (members.empty()) wake_timer_by(due);
  auto position = waiting_.begin();
  for (const auto& member : members) position = waiting_.erase(std::find(position, waiting_.end(), member));
  return members;
}

void Entrance::start_batches(std::unique_lock<std::mutex>& lock, Clock::duration patience) {
  while (!waiting_.empty() && running_ < scheduler_->credits()) {
    Tickets members = take_batch();
    if (members.empty()) break;
    ++running_;
    lock.unlock();
    start(std::move(members), std::exchange(patience, {}));
    lock.lock();
  }
  if (closed_) emptied_.notify_all();
}

void Entrance::start(Tickets members, Clock::duration patience) {
  const auto batch = std::make_shared<Batch>(*this, std::move(members));
  TensorList inputs;
  try {
    boost::container::small_vector<const TensorList*, 16> parts;
    std::size_t rows = 0;
    for (const auto& member : batch->members) {
      parts.push_back(&member->inputs);
      rows += member->rows_;
    }
    batch->padding = padded_rows(rows) - rows;
    inputs =
        batch->is_joined() ? join_rows({parts.data(), parts.size()}, rows + batch->padding) : *parts.front();
  } catch (const std::exception& error) {
    finish(*batch, {.error = as_error(error)});
    return;
  }
  scheduler_->submit(
      std::move(inputs), [this, batch](Answer answer) { finish(*batch, std::move(answer)); }, batch.get(),
      patience);
}

// Members of a batch that fails run again alone, so that only the one at fault gets an error.
void Entrance::finish(Batch& batch, Answer answer) {
  const bool joined = batch.is_joined();
  const Tickets members = std::move(batch.members);
  boost::container::small_vector<std::size_t, 16> rows;
  for (const auto& member : members) rows.push_back(member->rows_);
  std::optional<std::vector<TensorList>> parts;
  const std::size_t total = std::max<std::size_t>(1, std::reduce(rows.begin(), rows.end()));
  if (batch.padding > 0) rows.push_back(batch.padding);
  if (joined && !answer.error) parts = split_rows(answer.outputs, {rows.data(), rows.size()});
  const bool again = joined && !parts;

  std::unique_lock lock(mutex_);
  --running_;
  for (std::size_t i = members.size(); again && i-- > 0;) {
    members[i]->rows_ = 0;
    waiting_.push_front(members[i]);
    wake_timer_by(members[i]->deadline);
  }
  start_batches(lock);
  lock.unlock();
  if (again) return;

  const Clock::time_point now = Clock::now();
  for (std::size_t i = 0; i < members.size(); ++i) {
    Answer own{.error = members[i]->reason_to_leave(now), .busy = answer.busy};
    if (!own.error && answer.error) own.error = aborted_.load() ? shutting_down() : *answer.error;
    if (!own.error) own.outputs = std::move(parts ? (*parts)[i] : answer.outputs);
    members[i]->answer(std::move(own), i == 0 && !answer.error ? Ticket::BatchRows(total) : std::nullopt);
  }
}

void Entrance::wake_timer_by(Clock::time_point time) {
  if (time >= next_alarm_) return;
  next_alarm_ = time;
  alarm_moved_.notify_one();
}

// Ends the wait of batches that are due, and of requests that have expired.
void Entrance::keep_time() {
  std::unique_lock lock(mutex_);
  while (!ended_) {
    const Clock::time_point now = Clock::now();
    if (now < next_alarm_) {
      alarm_moved_.wait_for(
          lock, std::min<Clock::duration>(next_alarm_ - now, std::chrono::hours(1)));  // kNever overflows
      continue;
    }
    next_alarm_ = kNever;
    const auto late =
        std::ranges::stable_partition(waiting_, [&](const auto& ticket) { return ticket->deadline > now; });
    Tickets expired(late.begin(), late.end());
    waiting_.erase(late.begin(), late.end());
    for (const auto& ticket : waiting_) next_alarm_ = std::min(next_alarm_, ticket->deadline);
    start_batches(lock);
    lock.unlock();
    for (const auto& ticket : expired) ticket->answer({.error = ticket->reason_to_leave(now)}, {});
    expired.clear();
    lock.lock();
  }
}

}  // namespace sluice
