#pragma once

#include <list>
#include <random>

#include "base/histogram.h"
#include "generation/step.h"
#include "scheduler/batcher.h"

namespace sluice {

enum class Finish : std::uint8_t { kStop, kLength };

inline std::string_view name_of(Finish finish) {
  return finish == Finish::kStop ? "stop" : "length";
}

struct Prompt {
  std::vector<std::int64_t> tokens;
  std::size_t max_tokens = std::numeric_limits<std::size_t>::max();  // the context may end it sooner
  Sampling sampling;
  bool ignores_end = false;  // an end token does not end it
  Clock::time_point arrived = Clock::now();
  Clock::time_point deadline = kNever;
};

// A token, an end, or both.
struct Progress {
  std::optional<std::int64_t> token;
  std::optional<Finish> finish;
  std::optional<Error> error;
};

struct GenerationCounters {
  std::size_t running = 0;
  std::size_t waiting = 0;
  std::uint64_t prompt_tokens = 0;  // that have been read, and again for each rebuild
  std::uint64_t generated_tokens = 0;
  std::uint64_t rebuilds = 0;
  std::uint64_t cache_bytes = 0;  // over all stages
  std::uint64_t max_cache_bytes = 0;
  Histogram<kSecondsBuckets> first_token_seconds;
  Histogram<kSecondsBuckets> between_tokens_seconds;
  std::deque<double> latest_first_token_seconds;
  std::deque<double> latest_between_tokens_seconds;
};

// The generation loop. It spreads sequences over lanes, as many as can run at once, and keeps one step of
// each lane in flight, with chunks of prompts between them. A lane's steps all take the same replicas, which
// hold its caches. A sequence whose step fails, or whose cache must make way, is read again from its tokens.
// Thread-safe.
class Generator {
 public:
  struct Options {
    std::size_t max_batch = 1;
    std::size_t max_sequences = 1;  // that run
    std::size_t queue = 0;          // that wait
    std::uint64_t max_cache_bytes = 0;
    Clock::duration patience{};  // with a stage that has no replica
  };

  // Called in order, and last with a finish or an error. It must not throw or block.
  using Listener = std::function<void(const Progress&)>;

  // `steps` runs the pipeline, and must outlive this.
  Generator(Batcher& steps, const Pipeline& pipeline, const Options& options);
  ~Generator();  // fails the sequences that are left
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  std::size_t context() const { return context_; }
  std::size_t vocabulary() const { return vocabulary_; }

  // Throws if a sequence would be refused just now.
  void require_room() const;

  // Gives the sequence's id. Or it throws, and never calls the listener.
  std::uint64_t start(Prompt prompt, Listener listener);
  void cancel(std::uint64_t id);

  GenerationCounters counters() const;

 private:
  struct Sequence;
  struct Lane;
  struct Step;
  using SequencePtr = std::shared_ptr<Sequence>;

  void advance() SLUICE_REQUIRES(mutex_);
  void settle(Step& step, const Answer& answer) SLUICE_REQUIRES(mutex_);
  void add_token(const SequencePtr& sequence, std::int64_t token) SLUICE_REQUIRES(mutex_);
  void suffer(const SequencePtr& sequence, const Error& error) SLUICE_REQUIRES(mutex_);
  void end(const SequencePtr& sequence, Progress last) SLUICE_REQUIRES(mutex_);
  void sweep() SLUICE_REQUIRES(mutex_);
  void make_room() SLUICE_REQUIRES(mutex_);
  void admit() SLUICE_REQUIRES(mutex_);
  std::size_t reserved_tokens(const Sequence* with = nullptr) const SLUICE_REQUIRES(mutex_);
  void decode(Lane& lane) SLUICE_REQUIRES(mutex_);
  void read_prompts() SLUICE_REQUIRES(mutex_);
  void add_step(Lane& lane, std::vector<SequencePtr> rows, std::size_t count) SLUICE_REQUIRES(mutex_);
  void submit(const std::shared_ptr<Step>& step);
  void wake_by(Clock::time_point time) SLUICE_REQUIRES(mutex_);
  void keep_time();

  Batcher& steps_;
  const Signature signature_;
  const std::size_t tokens_input_;
  const bool pads_rows_;
  const std::vector<std::int64_t> end_tokens_;
  const std::size_t vocabulary_;
  const std::uint64_t token_bytes_;
  const std::size_t cache_tokens_;
  const std::size_t context_;
  const std::size_t places_;
  Options options_;  // fixed once it is constructed

  mutable Mutex mutex_;
  Condition changed_;
  std::mt19937_64 random_ SLUICE_GUARDED_BY(mutex_);
  std::vector<Lane> lanes_ SLUICE_GUARDED_BY(mutex_);
  std::list<SequencePtr> waiting_ SLUICE_GUARDED_BY(mutex_);  // both by age
  std::list<SequencePtr> running_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t last_id_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::size_t steps_in_flight_ SLUICE_GUARDED_BY(mutex_) = 0;
  std::size_t chunks_in_flight_ SLUICE_GUARDED_BY(mutex_) = 0;
  GenerationCounters counters_ SLUICE_GUARDED_BY(mutex_);

  // One thread at a time hands these on, without the lock, so that they keep their order.
  std::vector<std::shared_ptr<Step>> unsent_ SLUICE_GUARDED_BY(mutex_);
  std::vector<std::pair<SequencePtr, Progress>> untold_ SLUICE_GUARDED_BY(mutex_);
  bool is_advancing_ SLUICE_GUARDED_BY(mutex_) = false;

  Clock::time_point alarm_ SLUICE_GUARDED_BY(mutex_) = kNever;
  bool is_ending_ SLUICE_GUARDED_BY(mutex_) = false;
  std::thread timer_;
};

}  // namespace sluice
