#include "scheduler/batcher.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include "scheduler/near_lengths.h"

namespace sluice {
namespace {

// The batcher whose dispatch loop this thread is in. A call that finishes inside `start` leaves the next
// batch to that loop, so that the stack stays flat.
thread_local const Batcher* dispatching = nullptr;

Error expired() {
  return {ErrorCode::kDeadline, "the request's deadline passed before its answer"};
}

Error given_up() {
  return {ErrorCode::kCancelled, "the client gave up the request"};
}

Error queue_is_full(std::size_t length) {
  return {ErrorCode::kOverloaded, fmt::format("the model's queue of {} is full; retry later", length)};
}

struct CallbackRequest final : Request {
  void answer(Answer answer, BatchRows /*batch*/) override { answered(std::move(answer)); }

  std::function<void(Answer)> answered;
};

}  // namespace

// Reused from batch to batch. The batcher's lock guards its members.
struct Batcher::Batch final : Runner::Call {
  explicit Batch(Batcher& owner) : batcher(owner) { context.stop = stop.get_token(); }

  void finish(Answer answer) override { batcher.finish(*this, std::move(answer)); }

  Batcher& batcher;
  Requests members;                                      // null where one has left
  boost::container::small_vector<std::size_t, 16> rows;  // of each member, and then of any padding
  std::shared_ptr<const Padding> padding;                // null unless the members have lengths
  boost::container::small_vector<std::size_t, 16> lengths;
  std::vector<std::shared_ptr<Sequences::Sequence>> sequences;  // so that none is forgotten while it runs
  std::stop_source stop;
};

Batcher::Batcher(std::unique_ptr<Runner> runner, const Options& options) : runner_(std::move(runner)) {
  configure(options);
  while (batches_.size() < runner_->traits().credits)
    free_.push_back(batches_.emplace_back(std::make_unique<Batch>(*this)).get());
  timer_.start("batcher", [this] { keep_time(); });
}

Batcher::~Batcher() {
  {
    const Lock lock(mutex_);
    closed_ = hurried_ = true;
    wake_timer_by(Clock::now());  // starting a batch can throw, so that is left to the timer
    while (!waiting_.empty() || !held_.empty() || free_.size() < batches_.size()) answered_.wait(mutex_);
    sequences_.reset();
  }
  timer_.stop();
  runner_.reset();  // its threads may still be giving the last answers
}

void Batcher::configure(const Options& options) {
  const Lock lock(mutex_);
  options_ = options;
  if (options.sequences && !sequences_)
    sequences_ = std::make_unique<Sequences>(*runner_, *options.sequences);
}

Batcher::Options Batcher::options() const {
  const Lock lock(mutex_);
  return options_;
}

// Padded batches begin only when a stage thread is free, so that there are many lengths to choose from.
bool Batcher::has_free_credit() const {
  return !free_.empty() &&
         (!options_.padding || batches_.size() - free_.size() < runner_->traits().parallel_runs);
}

// While a credit is free, those who wait are only gathering into a batch.
bool Batcher::has_room() const {
  return waiting_.size() + held_.size() < options_.queue + (has_free_credit() ? options_.max_batch : 0);
}

// The newest request of the client with the most, if that has over half of the queue, and two more than the
// sender.
const Request* Batcher::makes_way_for(const void* sender) const {
  std::unordered_map<const void*, std::size_t> counts;
  const Request* newest = nullptr;
  const auto count = [&](const std::shared_ptr<Request>& request) {
    const std::size_t own = ++counts[request->sender];
    if (newest == nullptr || own >= counts[newest->sender]) newest = request.get();
  };
  std::ranges::for_each(waiting_, count);
  std::ranges::for_each(held_, count);
  return newest != nullptr &&
                 counts[newest->sender] > std::max(counts[sender] + 1, (waiting_.size() + held_.size()) / 2)
             ? newest
             : nullptr;
}

std::optional<Error> Batcher::refusal_under_lock(const void* sender) const {
  if (closed_) return shutting_down();
  if (has_room() || makes_way_for(sender) != nullptr) return std::nullopt;
  return queue_is_full(options_.queue);
}

std::optional<Error> Batcher::refusal(const void* sender) const {
  const Lock lock(mutex_);
  return refusal_under_lock(sender);
}

bool Batcher::is_closed() const {
  const Lock lock(mutex_);
  return closed_;
}

std::size_t Batcher::waiting() const {
  const Lock lock(mutex_);
  return waiting_.size() + held_.size();
}

void Batcher::submit(std::shared_ptr<Request> request) {
  const Lock lock(mutex_);
  while (unanswered_ >= options_.max_in_flight && !request->cancelled_.load() &&
         answered_.wait_until(mutex_, request->deadline))
    continue;
  std::optional<Error> error = refusal_under_lock(request->sender);
  if (request->cancelled_.load()) error = given_up();
  if (request->deadline != kNever && Clock::now() >= request->deadline) error = expired();
  try {
    if (!error && sequences_) admit_to_sequence(*request);
  } catch (const Error& refusal) {
    error = refusal;
  }
  if (error) {
    const Unlock unlocked(mutex_);
    return request->answer({.error = std::move(error)}, {});
  }
  if (options_.max_batch > 1) {
    request->arrived_ = Clock::now();
    request->rows_ = !options_.may_join || options_.may_join(request->inputs) ? rows_of(request->inputs) : 0;
    if (options_.padding && request->rows_ > 0 && request->rows_ < options_.max_batch)
      request->length_ = options_.padding->length_of(request->inputs);
  }
  ++unanswered_;
  wake_timer_by(request->deadline);
  const Request* const displaced = has_room() ? nullptr : makes_way_for(request->sender);
  if (sequences_) {
    held_.push_back(std::move(request));
  } else {
    waiting_.push_back(std::move(request));
  }
  if (displaced == nullptr) return dispatch();
  withdraw([&](const Request& each) { return &each == displaced; }, queue_is_full(options_.queue));
}

void Batcher::submit(TensorList inputs, std::function<void(Answer)> answered, Clock::time_point deadline) {
  auto request = std::make_shared<CallbackRequest>();
  request->inputs = std::move(inputs);
  request->deadline = deadline;
  request->answered = std::move(answered);
  submit(std::move(request));
}

std::future<Answer> Batcher::submit(TensorList inputs, SequenceTag sequence) {
  const auto promise = std::make_shared<std::promise<Answer>>();
  auto request = std::make_shared<CallbackRequest>();
  request->inputs = std::move(inputs);
  request->sequence = std::move(sequence);
  request->answered = [promise](Answer answer) { promise->set_value(std::move(answer)); };
  submit(std::move(request));
  return promise->get_future();
}

TensorList Batcher::run(TensorList inputs) {
  Answer answer = submit(std::move(inputs)).get();
  if (answer.error) throw Error(*answer.error);
  return std::move(answer.outputs);
}

void Batcher::cancel(Request& request) {
  request.cancelled_.store(true);
  const Lock lock(mutex_);
  withdraw([&](const Request& each) { return &each == &request; }, given_up());
}

void Batcher::abort() {
  const Lock lock(mutex_);
  closed_ = true;
  withdraw([](const Request& /*every*/) { return true; }, shutting_down());
}

void Batcher::hurry() {
  const Lock lock(mutex_);
  hurried_ = true;
  dispatch();
}

// Answers requests where they are. A batch is stopped when its last member leaves.
void Batcher::withdraw(const std::function<bool(const Request&)>& leaves, const Error& why) {
  boost::container::small_vector<std::pair<std::shared_ptr<Request>, std::optional<Error>>, 1> leaving;
  std::optional<StateSummary> state;
  const auto take_out = [&, sequences = sequences_.get()](std::shared_ptr<Request>& request) {
    if (!request || !leaves(*request)) return;
    auto& [left, error] = leaving.emplace_back(std::move(request), why);
    if (sequences != nullptr) sequences->leave(left->place_, state, error);
  };
  std::ranges::for_each(held_ | std::views::reverse, take_out);
  std::erase(held_, nullptr);
  std::ranges::for_each(waiting_, take_out);
  std::erase(waiting_, nullptr);
  state.emplace();  // a step that is running may yet be applied
  std::vector<std::stop_source> stops;
  for (const auto& batch : batches_) {
    const std::size_t before = leaving.size();
    std::ranges::for_each(batch->members, take_out);
    if (leaving.size() > before && std::ranges::all_of(batch->members, std::logical_not()))
      stops.push_back(std::exchange(batch->stop, {}));
  }
  unanswered_ -= leaving.size();
  answered_.notify_all();
  dispatch();
  const Unlock unlocked(mutex_);
  for (std::stop_source& stop : stops) stop.request_stop();
  for (auto& [request, error] : std::exchange(leaving, {})) request->answer({.error = std::move(error)}, {});
}

// The oldest requests that can run with this one. None if the batch has to be full and is not.
Batcher::Requests Batcher::gather(const std::shared_ptr<Request>& like, bool even_if_not_full) const {
  const auto runs_alone = [most = options_.max_batch](const auto& request) {
    return request->rows_ == 0 || request->rows_ >= most;
  };
  if (runs_alone(like)) return {like};
  Requests members;
  std::size_t rows = 0;
  for (const auto& other : waiting_) {
    if (runs_alone(other) || other->length_ > 0 || !joinable(like->inputs, other->inputs)) continue;
    if (sequences_ && other->place_.sequence->shapes() != like->place_.sequence->shapes()) continue;
    rows += other->rows_;
    if (rows <= options_.max_batch) members.push_back(other);
    if (rows >= options_.max_batch) return members;
  }
  return even_if_not_full ? members : Requests();
}

// The oldest request may be passed over a few times for batches that need less padding.
Batcher::Requests Batcher::gather_padded(bool even_if_not_full) {
  constexpr std::size_t kMostCandidates = 256;
  constexpr std::size_t kMostPasses = 2;
  Request& oldest = *waiting_.front();
  Requests candidates;
  std::vector<PaddedRequest> sizes;
  std::size_t rows = 0;
  for (const auto& other : waiting_ | std::views::take(kMostCandidates)) {
    if (other->length_ == 0 || !options_.padding->joinable(oldest.inputs, other->inputs)) continue;
    candidates.push_back(other);
    rows += sizes.emplace_back(other->length_, other->rows_).rows;
  }
  if (rows < options_.max_batch && !even_if_not_full) return {};
  Requests members;
  for (const std::size_t i :
       choose_near_lengths(sizes, options_.max_batch, oldest.passed_over_++ >= kMostPasses))
    members.push_back(candidates[i]);
  return members;
}

// A batch that is not full would only wait for a stage thread, so it goes on gathering here. It then takes no
// more than its share of the rows at hand, or one thread would get them all and the others only single ones.
void Batcher::keep_to_share(Requests& members) const {
  const std::size_t running = batches_.size() - free_.size();
  const std::size_t threads = runner_->traits().parallel_runs;
  const auto rows_in = [](const auto& requests) {
    std::size_t rows = 0;
    for (const auto& request : requests) rows += request ? request->rows_ : 0;
    return rows;
  };
  if (running == 0 || hurried_ || waiting_.size() >= options_.max_batch || members.empty() ||
      members.front()->rows_ == 0 || rows_in(waiting_) >= options_.max_batch)
    return;
  if (running >= threads) return members.clear();
  std::size_t rows = rows_in(waiting_);
  for (const auto& batch : batches_) rows += rows_in(batch->members);
  while (members.size() > 1 && rows_in(members) > (rows + threads - 1) / threads) members.pop_back();
}

// The oldest request's batch if it is full or due, or else one that the newest has just filled.
Batcher::Requests Batcher::take_batch() {
  const Clock::time_point due = waiting_.front()->arrived_ + options_.max_batch_delay;
  const bool is_due = options_.max_batch == 1 || hurried_ || !has_room() || Clock::now() >= due;
  Requests members = waiting_.front()->length_ > 0 ? gather_padded(is_due) : gather(waiting_.front(), is_due);
  if (!options_.padding) keep_to_share(members);
  if (members.empty() && !is_due && waiting_.back()->length_ == 0) members = gather(waiting_.back(), false);
  if (members.empty() && !is_due) wake_timer_by(due);
  auto position = waiting_.begin();
  for (const auto& member : members) position = waiting_.erase(std::find(position, waiting_.end(), member));
  return members;
}

void Batcher::dispatch() {
  if (dispatching == this) return;
  const Batcher* const outer = std::exchange(dispatching, this);
  while (true) {
    if (!held_.empty()) release_held();
    if (waiting_.empty() || !has_free_credit()) break;
    const Requests members = take_batch();
    if (members.empty()) break;
    Batch& batch = *free_.back();
    free_.pop_back();
    start(batch, members);
  }
  dispatching = outer;
}

void Batcher::start(Batch& batch, const Requests& members) {
  batch.members = members;
  batch.rows.clear();
  batch.lengths.clear();
  batch.padding = members.front()->length_ > 0 ? options_.padding : nullptr;
  batch.context.deadline = {};
  batch.context.sequences.clear();
  for (const auto& member : members) {
    if (const auto& sequence = member->place_.sequence) {
      batch.context.sequences.push_back(sequence->next_step(member->rows_, member->sequence.ends));
      batch.sequences.push_back(sequence);
    }
    batch.lengths.push_back(member->length_);
    batch.rows.push_back(member->rows_);
    batch.context.deadline = std::max(batch.context.deadline, member->deadline);
  }
  if (batch.context.stop != batch.stop.get_token()) batch.context.stop = batch.stop.get_token();
  const std::size_t rows = std::reduce(batch.rows.begin(), batch.rows.end());
  const bool pads = rows > 0 && rows < options_.max_batch && runner_->traits().prefers_few_shapes;
  const std::size_t padded = pads ? std::min(std::bit_ceil(rows), options_.max_batch) : rows;
  if (padded > rows) batch.rows.push_back(padded - rows);
  const bool joined = batch.rows.size() > 1;

  const Unlock unlocked(mutex_);
  try {
    if (joined) {
      join(batch, members, padded);
    } else if (members.front()->keeps_inputs) {
      batch.inputs = members.front()->inputs;
    } else {
      batch.inputs = std::move(members.front()->inputs);
    }
  } catch (const std::exception& error) {
    return finish(batch, {.error = as_error(error)});
  }
  runner_->start(batch);
}

void Batcher::join(Batch& batch, const Requests& members, std::size_t least_rows) const {
  boost::container::small_vector<TensorList, 16> padded(batch.padding ? members.size() : 0);
  boost::container::small_vector<const TensorList*, 16> parts;
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (batch.padding)
      padded[i] = batch.padding->with_length(members[i]->inputs, std::ranges::max(batch.lengths));
    parts.push_back(batch.padding ? &padded[i] : &members[i]->inputs);
  }
  batch.inputs = join_rows({parts.data(), parts.size()}, least_rows, runner_->input_pool());
}

// Each member's outputs, or nothing if they cannot be told apart.
std::optional<std::vector<TensorList>> Batcher::split(const Batch& batch, const TensorList& outputs) {
  auto parts = split_rows(outputs, {batch.rows.data(), batch.rows.size()});
  try {
    for (std::size_t i = 0; parts && batch.padding && i < batch.lengths.size(); ++i) {
      if (!batch.padding->trim((*parts)[i], std::ranges::max(batch.lengths), batch.lengths[i]))
        return std::nullopt;
    }
  } catch (const std::exception&) {  // for lack of memory
    return std::nullopt;
  }
  return parts;
}

// Members of a batch that fails run again alone, so that only the one at fault gets an error.
void Batcher::finish(Batch& batch, Answer answer) {
  batch.inputs.clear();
  const bool joined = batch.rows.size() > 1;
  std::optional<std::vector<TensorList>> parts;
  if (joined && !answer.error) parts = split(batch, answer.outputs);
  Requests members;
  Request::BatchRows rows;
  boost::container::small_vector<std::optional<Error>, 1> errors;
  {
    const Lock lock(mutex_);
    members.swap(batch.members);
    if (!answer.error)
      rows =
          std::max<std::size_t>(1, std::reduce(batch.rows.begin(), batch.rows.begin() + std::ssize(members)));
    for (; joined && !parts && !members.empty(); members.pop_back()) {
      if (!members.back()) continue;
      members.back()->rows_ = members.back()->length_ = 0;
      waiting_.push_front(members.back());
    }
    errors.assign(members.size(), answer.error);
    for (std::size_t i = 0; sequences_ && i < members.size(); ++i) {
      if (members[i])
        sequences_->leave(members[i]->place_, i < answer.states.size() ? answer.states[i] : StateSummary(),
                          errors[i]);
    }
    batch.sequences.clear();
    unanswered_ -= members.size() - std::ranges::count(members, nullptr);
    free_.push_back(&batch);
    answered_.notify_all();
    dispatch();
  }
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (!members[i]) continue;
    members[i]->answer({std::move(parts ? (*parts)[i] : answer.outputs), std::move(errors[i]), answer.busy},
                       std::exchange(rows, {}));
  }
}

void Batcher::wake_timer_by(Clock::time_point time) {
  if (time >= next_alarm_) return;
  next_alarm_ = time;
  alarm_moved_.notify_one();
}

// Ends the wait of batches that are due, and of requests that have expired.
void Batcher::keep_time() {
  const Lock lock(mutex_);
  while (!timer_.is_stopping()) {
    if (alarm_moved_.wait_until(mutex_, next_alarm_)) continue;
    next_alarm_ = kNever;
    const Clock::time_point now = Clock::now();
    Clock::time_point earliest = kNever;
    const auto is_late = [&](const Request& request) {
      if (request.deadline > now) earliest = std::min(earliest, request.deadline);
      return request.deadline <= now;
    };
    withdraw(is_late, expired());
    if (sequences_) earliest = std::min(earliest, sequences_->expire(now));
    next_alarm_ = std::min(next_alarm_, earliest);
  }
}

}  // namespace sluice
