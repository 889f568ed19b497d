#include "generation/generator.h"

#include <ranges>

#include "base/log.h"
#include "base/thread.h"
#include "platform/pages.h"

namespace sluice {
namespace {

// Long enough to keep a core's arithmetic busy, and short enough to overlap in the stages and let others
// decode.
constexpr std::size_t kChunk = 64;
constexpr std::size_t kReservedAhead = 64;  // tokens, so that a sequence that is let in gets somewhere
constexpr std::size_t kLanesWithoutBatches = 8;
constexpr int kMostAttempts = 3;
constexpr std::chrono::milliseconds kRetryPeriod{250};
constexpr std::size_t kLatestKept = 512;
constexpr std::size_t kMostEnded = 4096;  // stages drop idle caches by themselves too

bool may_pass(ErrorCode code) {
  return code == ErrorCode::kUnavailable || code == ErrorCode::kOverloaded;
}

void record(Clock::duration time, Histogram<kSecondsBuckets>& histogram, std::deque<double>& latest) {
  histogram.add(latest.emplace_back(seconds_of(time)));
  if (latest.size() > kLatestKept) latest.pop_front();
}

}  // namespace

struct Generator::Sequence {
  std::uint64_t id = 0;
  Prompt prompt;  // its tokens grow
  Listener listener;
  std::size_t final_length = 0;
  Clock::time_point last_token_at = kNever;
  bool has_ended = false;

  // While it runs.
  Lane* lane = nullptr;
  std::uint64_t cache = 0;
  std::size_t sent = 0;  // its tokens that are in its cache, or on their way
  std::size_t in_flight = 0;
  bool is_decoding = false;
  bool must_restart = false;

  // Since its last token.
  int failures = 0;
  Clock::time_point failing_since = kNever;
  Clock::time_point retry_at;

  bool is_sound() const { return !has_ended && !must_restart; }
  std::size_t reserved() const {
    return std::min(final_length, round_up(prompt.tokens.size() + 1, kReservedAhead));
  }
};

struct Generator::Lane {
  std::uint64_t id = 0;
  std::size_t members = 0;
  std::vector<SequencePtr> rows;  // of its last step
  std::vector<std::uint64_t> ended;
  bool has_new_endings = false;
  bool is_decoding = false;
};

struct Generator::Step {
  Lane* lane = nullptr;
  std::uint64_t lane_id = 0;
  std::vector<SequencePtr> sequences;
  std::vector<StepRow> rows;
  std::vector<std::int64_t> tokens;
  std::vector<std::uint64_t> ended;
  bool is_chunk = false;
};

Generator::Generator(Batcher& steps, const Pipeline& pipeline, const Options& options)
    : steps_(steps),
      signature_(signature_for_steps(pipeline)),
      tokens_input_(find_input(signature_, kTokensInput)),
      pads_rows_(language_of(pipeline).attention == Language::Attention::kConcatenated),
      end_tokens_(language_of(pipeline).end_tokens),
      vocabulary_(language_of(pipeline).vocabulary),
      token_bytes_(std::max<std::uint64_t>(1, token_bytes_of(pipeline))),
      cache_tokens_(std::min(options.max_cache_bytes / token_bytes_,
                             language_of(pipeline).cache_tokens.value_or(SIZE_MAX))),
      context_(std::min(language_of(pipeline).context, cache_tokens_)),
      places_(steps.runner().traits().places),
      options_(options),
      random_(std::random_device{}()),
      lanes_(language_of(pipeline).batches ? places_ : std::max(places_, kLanesWithoutBatches)) {
  if (context_ < 2)
    fail("`max_state` leaves no room for its cache, which takes {} for each token",
         format_bytes(token_bytes_));
  if (context_ < language_of(pipeline).context)
    log::info("its cache has room for a context of {} tokens", context_);
  if (!language_of(pipeline).batches) options_.max_batch = 1;
  options_.max_sequences = std::min(options_.max_sequences, lanes_.size() * options_.max_batch);
  counters_.max_cache_bytes = cache_tokens_ * token_bytes_;
  timer_ = std::thread([this] { keep_time(); });
  name_thread(timer_.native_handle(), "generator");
}

Generator::~Generator() {
  {
    const Lock lock(mutex_);
    is_ending_ = true;
    alarm_ = Clock::now();
    changed_.notify_all();
  }
  timer_.join();
}

void Generator::require_room() const {
  if (const auto outage = steps_.runner().outage()) fail(ErrorCode::kUnavailable, "{}", *outage);
  const Lock lock(mutex_);
  if (waiting_.size() >= options_.queue && (!waiting_.empty() || running_.size() >= options_.max_sequences))
    fail(ErrorCode::kOverloaded, "the model's queue of {} is full; retry later", options_.queue);
}

std::uint64_t Generator::start(Prompt prompt, Listener listener) {
  const std::size_t length = prompt.tokens.size();
  if (length == 0) fail("the prompt has no tokens");
  if (length >= context_)
    fail("the prompt has {} tokens, and the model's context of {} must also hold the answer; shorten it",
         length, context_);
  for (const std::int64_t token : prompt.tokens) {
    if (token < 0 || std::cmp_greater_equal(token, vocabulary_))
      fail("the prompt has the token {}, and the model's are 0 to {}", token, vocabulary_ - 1);
  }
  require_room();
  const std::size_t final_length = length + std::clamp<std::size_t>(prompt.max_tokens, 1, context_ - length);
  const Lock lock(mutex_);
  const std::uint64_t id = ++last_id_;
  wake_by(prompt.deadline);
  waiting_.push_back(std::make_shared<Sequence>(id, std::move(prompt), std::move(listener), final_length));
  advance();
  return id;
}

void Generator::cancel(std::uint64_t id) {
  const Lock lock(mutex_);
  for (const auto* sequences : {&waiting_, &running_}) {
    if (const auto found = std::ranges::find(*sequences, id, &Sequence::id); found != sequences->end())
      end(*found, {.error = Error(ErrorCode::kCancelled, "the client gave up the request")});
  }
  advance();
}

GenerationCounters Generator::counters() const {
  const Lock lock(mutex_);
  GenerationCounters counters = counters_;
  counters.running = running_.size();
  counters.waiting = waiting_.size();
  for (const SequencePtr& sequence : running_) counters.cache_bytes += sequence->sent * token_bytes_;
  return counters;
}

// Starts whatever can happen next.
void Generator::advance() {
  if (std::exchange(is_advancing_, true)) return;
  while (true) {
    sweep();
    make_room();
    sweep();
    admit();
    for (Lane& lane : lanes_) decode(lane);
    read_prompts();
    for (Lane& lane : lanes_) {
      if (lane.members == 0 && lane.has_new_endings) add_step(lane, {}, 0);
    }
    if (unsent_.empty() && untold_.empty()) break;

    auto unsent = std::exchange(unsent_, {});
    auto untold = std::exchange(untold_, {});
    const Unlock unlocked(mutex_);
    for (const auto& step : std::exchange(unsent, {})) submit(step);
    for (const auto& [sequence, progress] : std::exchange(untold, {})) {
      sequence->listener(progress);
      if (progress.finish || progress.error) sequence->listener = nullptr;
    }
  }
  is_advancing_ = false;
  if (is_ending_) changed_.notify_all();
}

void Generator::end(const SequencePtr& sequence, Progress last) {
  if (!std::exchange(sequence->has_ended, true)) untold_.emplace_back(sequence, std::move(last));
}

// Takes out those that have ended or must start again, once no step has them.
void Generator::sweep() {
  std::erase_if(waiting_, std::mem_fn(&Sequence::has_ended));
  for (auto each = running_.begin(); each != running_.end();) {
    Sequence& sequence = **each;
    if (sequence.is_sound() || sequence.in_flight > 0) {
      ++each;
      continue;
    }
    Lane& lane = *std::exchange(sequence.lane, nullptr);
    --lane.members;
    std::ranges::replace(lane.rows, *each, SequencePtr());
    if (sequence.sent > 0 && lane.ended.size() < kMostEnded) {
      lane.ended.push_back(sequence.cache);
      lane.has_new_endings = true;
    }
    if (!sequence.has_ended) {
      ++counters_.rebuilds;
      waiting_.insert(std::ranges::upper_bound(waiting_, sequence.id, {}, &Sequence::id), *each);
    }
    each = running_.erase(each);
  }
}

// Padded rows are each as long as the longest.
std::size_t Generator::reserved_tokens(const Sequence* with) const {
  std::size_t sum = with != nullptr ? with->reserved() : 0;
  std::size_t longest = sum;
  std::size_t count = with != nullptr ? 1 : 0;
  for (const SequencePtr& sequence : running_) {
    if (!sequence->is_sound()) continue;
    sum += sequence->reserved();
    longest = std::max(longest, sequence->reserved());
    ++count;
  }
  return pads_rows_ ? count * longest : sum;
}

// The youngest make way for the caches of the others to grow.
void Generator::make_room() {
  for (const SequencePtr& sequence : running_ | std::views::reverse) {
    if (reserved_tokens() <= cache_tokens_) return;
    sequence->must_restart = true;
  }
}

void Generator::admit() {
  while (!waiting_.empty() && running_.size() < options_.max_sequences) {
    Sequence& sequence = *waiting_.front();
    if (sequence.retry_at > Clock::now()) return wake_by(sequence.retry_at);
    if (reserved_tokens(&sequence) > cache_tokens_) return;
    Lane& lane = *std::ranges::min_element(lanes_, {}, &Lane::members);
    if (lane.members++ == 0 && lane.ended.empty()) lane.id = random_();  // so that it may take other replicas
    sequence.lane = &lane;
    sequence.cache = random_();
    sequence.sent = 0;
    sequence.is_decoding = sequence.must_restart = false;
    running_.splice(std::ranges::upper_bound(running_, sequence.id, {}, &Sequence::id), waiting_,
                    waiting_.begin());
  }
}

// Sequences keep their rows where they can, since a stage must move the cache of one that does not.
void Generator::decode(Lane& lane) {
  if (lane.is_decoding) return;
  std::vector<SequencePtr>& rows = lane.rows;
  for (const SequencePtr& sequence : running_) {
    if (sequence->lane == &lane && sequence->is_decoding && std::ranges::count(rows, sequence) == 0) {
      const auto hole = std::ranges::find(rows, nullptr);
      (hole != rows.end() ? *hole : rows.emplace_back()) = sequence;
    }
  }
  for (auto hole = rows.begin(); (hole = std::ranges::find(rows, nullptr)) != rows.end(); rows.pop_back())
    std::iter_swap(hole, rows.end() - 1);
  if (rows.empty()) return;
  lane.is_decoding = true;
  add_step(lane, rows, 1);
}

// Chunks fill the stages, oldest prompt first. With more in flight, decoding would wait behind them.
void Generator::read_prompts() {
  const std::size_t most = places_ + (std::ranges::any_of(lanes_, &Lane::is_decoding) ? 0 : 1);
  for (const SequencePtr& sequence : running_) {
    // A chunk that overtakes another fails, so after a failure they go one by one.
    while (chunks_in_flight_ < most && sequence->is_sound() && !sequence->is_decoding &&
           sequence->sent < sequence->prompt.tokens.size() &&
           (sequence->failures == 0 || sequence->in_flight == 0)) {
      const std::size_t count = std::min(kChunk, sequence->prompt.tokens.size() - sequence->sent);
      add_step(*sequence->lane, {sequence}, count);
      unsent_.back()->is_chunk = true;
      ++chunks_in_flight_;
      counters_.prompt_tokens += count;
    }
  }
}

void Generator::add_step(Lane& lane, std::vector<SequencePtr> rows, std::size_t count) {
  Step& step = *unsent_.emplace_back(std::make_shared<Step>(&lane, lane.id, std::move(rows)));
  step.ended.swap(lane.ended);
  lane.has_new_endings = false;
  for (const SequencePtr& sequence : step.sequences) {
    const std::span<const std::int64_t> tokens = sequence->prompt.tokens;
    step.rows.push_back({sequence->cache, static_cast<std::int64_t>(sequence->sent),
                         static_cast<std::int64_t>(count), std::ssize(tokens), sequence->prompt.sampling});
    std::ranges::copy(tokens.subspan(sequence->sent, count), std::back_inserter(step.tokens));
    sequence->sent += count;
    ++sequence->in_flight;
  }
  ++steps_in_flight_;
}

void Generator::submit(const std::shared_ptr<Step>& step) {
  const auto answered = [this, step](const Answer& answer) {
    const Lock lock(mutex_);
    settle(*step, answer);
    advance();
  };
  TensorList inputs(signature_.inputs.size());
  try {
    inputs[kLaneInput] = encode_lane(step->lane_id, step->ended);
    inputs[kRowsInput] = encode_rows(step->rows);
    if (!step->rows.empty()) {
      inputs[tokens_input_] = integers_of(signature_.inputs[tokens_input_].type,
                                          {std::ssize(step->rows), step->rows.front().count}, step->tokens);
    }
  } catch (const std::exception& error) {
    return answered({.error = as_error(error)});
  }
  steps_.submit(std::move(inputs), answered);
}

void Generator::settle(Step& step, const Answer& answer) {
  --steps_in_flight_;
  if (step.is_chunk) --chunks_in_flight_;
  if (!step.is_chunk && !step.rows.empty()) step.lane->is_decoding = false;
  std::optional<Error> error = answer.error;
  if (!error && !step.rows.empty() &&
      (answer.outputs.empty() || answer.outputs.front().size() != step.rows.size()))
    error = Error(ErrorCode::kInternal, "the last stage gave no token for each row");
  if (error && step.lane->id == step.lane_id)
    std::ranges::copy(step.ended, std::back_inserter(step.lane->ended));

  for (std::size_t row = 0; row < step.rows.size(); ++row) {
    const SequencePtr& sequence = step.sequences[row];
    --sequence->in_flight;
    if (!sequence->is_sound()) continue;
    if (error) {
      suffer(sequence, *error);
    } else if (step.rows[row].past + step.rows[row].count == std::ssize(sequence->prompt.tokens)) {
      add_token(sequence, answer.outputs.front().elements<std::int64_t>()[row]);
    }
  }
}

void Generator::add_token(const SequencePtr& sequence, std::int64_t token) {
  if (token < 0)
    return end(sequence, {.error = Error(ErrorCode::kInternal, "the model's logits are not finite")});
  const Clock::time_point now = Clock::now();
  if (const Clock::time_point before = std::exchange(sequence->last_token_at, now); before == kNever) {
    record(now - sequence->prompt.arrived, counters_.first_token_seconds,
           counters_.latest_first_token_seconds);
  } else {
    record(now - before, counters_.between_tokens_seconds, counters_.latest_between_tokens_seconds);
  }
  ++counters_.generated_tokens;
  sequence->prompt.tokens.push_back(token);
  sequence->is_decoding = true;
  sequence->failures = 0;
  sequence->failing_since = kNever;
  if (std::ranges::count(end_tokens_, token) > 0 && !sequence->prompt.ignores_end)
    return end(sequence, {token, Finish::kStop});
  if (sequence->prompt.tokens.size() == sequence->final_length)
    return end(sequence, {token, Finish::kLength});
  untold_.emplace_back(sequence, Progress{token});
}

// Nobody knows which stages have applied a step that failed, so the sequence starts again with a new cache.
void Generator::suffer(const SequencePtr& sequence, const Error& error) {
  const Clock::time_point now = Clock::now();
  const bool is_first = sequence->failing_since == kNever;
  if (is_first) sequence->failing_since = now;
  const bool gives_up = may_pass(error.code()) ? now - sequence->failing_since > options_.patience
                                               : ++sequence->failures >= kMostAttempts;
  if (gives_up || steps_.is_closed()) {
    const bool is_ours = error.code() == ErrorCode::kInvalid;  // the prompt was checked
    return end(sequence, {.error = Error(is_ours ? ErrorCode::kInternal : error.code(), error.what())});
  }
  if (is_first)
    log::info("rebuilding a sequence of {} tokens: {}", sequence->prompt.tokens.size(), error.what());
  sequence->must_restart = true;
  if (!is_first) sequence->retry_at = now + kRetryPeriod;
}

void Generator::wake_by(Clock::time_point time) {
  if (time >= alarm_) return;
  alarm_ = time;
  changed_.notify_all();
}

void Generator::keep_time() {
  const Lock lock(mutex_);
  while (!is_ending_ || is_advancing_ || steps_in_flight_ > 0 || !running_.empty() || !waiting_.empty()) {
    if (changed_.wait_until(mutex_, alarm_)) continue;
    alarm_ = kNever;
    for (const auto* sequences : {&waiting_, &running_}) {
      for (const SequencePtr& sequence : *sequences) {
        if (is_ending_) end(sequence, {.error = shutting_down()});
        if (sequence->prompt.deadline <= Clock::now())
          end(sequence,
              {.error = Error(ErrorCode::kDeadline, "the request's deadline passed before its answer")});
        if (!sequence->has_ended) alarm_ = std::min(alarm_, sequence->prompt.deadline);
      }
    }
    advance();
  }
}

}  // namespace sluice
