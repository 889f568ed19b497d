#pragma once

#include <map>

#include "scheduler/runner.h"

namespace sluice {

// What a request says of its sequence.
struct SequenceTag {
  std::string id;  // empty if it has none
  bool starts = false;
  bool ends = false;
  bool runs = true;                   // a request without inputs only ends its sequence
  bool is_streamed = false;           // its client may send the next one before it knows how this one ended
  bool is_malformed = false;          // its start or end is no truth value
  std::optional<std::uint64_t> step;  // the requests that came before it, if its sender counts them
  std::string owner;                  // different owners may use one id, and never meet
  std::shared_ptr<const void> keeps_alive;  // for as long as the sequence that it starts
};

struct SequenceLimits {
  std::size_t max_sequences = 1024;
  Clock::duration timeout = std::chrono::minutes(1);  // of one that is idle
};

// The sequences of one deployment, as far as their order and their lifetime go. The runner holds their
// states. The batcher's lock guards this, and every Sequence.
class Sequences {
 public:
  // It lasts while it is open, or a request or a batch holds it. The runner then forgets it.
  class Sequence {
   public:
    Sequence(Sequences& table, const SequenceTag& tag);
    ~Sequence();
    Sequence(const Sequence&) = delete;
    Sequence& operator=(const Sequence&) = delete;

    std::uint64_t key() const { return key_; }
    std::size_t shapes() const { return state_.shapes; }
    SequenceStep next_step(std::size_t rows, bool ends) const { return {key_, steps_, rows, ends}; }

    // Why its waiting requests must fail, if they must.
    std::optional<Error> failure() const;

    std::uint64_t turn = 0;  // the ticket of the request that may run

   private:
    friend class Sequences;

    Sequences& table_;
    const std::pair<std::string, std::string> name_;  // its owner and its id
    const std::uint64_t key_;
    const std::shared_ptr<const void> keeps_alive_;
    std::uint64_t steps_ = 0;
    std::uint64_t tickets_ = 0;
    StateSummary state_;
    Clock::time_point idle_since_;
    bool is_broken_ = false;
  };

  // A request's place in its sequence.
  struct Place {
    std::shared_ptr<Sequence> sequence;
    std::uint64_t ticket = 0;
    bool ends_if_it_fails = false;
  };

  struct Usage {
    std::size_t count = 0;
    std::uint64_t bytes = 0;
  };

  Sequences(Runner& runner, SequenceLimits limits) : runner_(runner), limits_(limits) {}

  // Throws, and changes nothing, if the request must be refused.
  Place admit(const SequenceTag& tag);

  // The request has its answer. `state` is none if it never ran. If it has broken the sequence, the error
  // then says so.
  void leave(Place& place, const std::optional<StateSummary>& state, std::optional<Error>& error);

  bool is_open(const SequenceTag& tag) const { return open_.contains({tag.owner, tag.id}); }

  // It takes no more requests. With a key, only if it is that one, and its waiting requests then fail.
  void close(const SequenceTag& tag, std::optional<std::uint64_t> key = std::nullopt);
  void close_all();

  // Closes those that have been idle for too long, and returns when the next may be.
  Clock::time_point expire(Clock::time_point now);

  const SequenceLimits& limits() const { return limits_; }
  Usage usage() const { return usage_; }

 private:
  void break_off(Sequence& sequence);

  Runner& runner_;
  const SequenceLimits limits_;
  Usage usage_;
  std::uint64_t keys_ = 0;
  bool is_closed_ = false;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Sequence>> open_;
};

}  // namespace sluice
