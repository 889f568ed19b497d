#include "scheduler/sequences.h"

#include "base/text.h"

namespace sluice {
namespace {

constexpr std::size_t kLongestId = 128;

}  // namespace

Sequences::Sequence::Sequence(Sequences& table, const SequenceTag& tag)
    : table_(table), name_(tag.owner, tag.id), key_(++table.keys_), keeps_alive_(tag.keeps_alive) {
  ++table_.usage_.count;
}

Sequences::Sequence::~Sequence() {
  --table_.usage_.count;
  table_.usage_.bytes -= state_.bytes;
  table_.runner_.forget(key_);
}

std::optional<Error> Sequences::Sequence::failure() const {
  if (!is_broken_) return std::nullopt;
  return Error(ErrorCode::kInvalid,
               fmt::format("sequence {} has ended, since one of its requests failed; start it again",
                           quote(name_.second)));
}

Sequences::Place Sequences::admit(const SequenceTag& tag) {
  if (tag.id.empty())
    fail("the model keeps state, so a request needs a `sequence_id`, and the first also `sequence_start`");
  if (tag.id.size() > kLongestId) fail("a `sequence_id` may have at most {} characters", kLongestId);
  if (tag.is_malformed) fail("`sequence_start` and `sequence_end` must be true or false");
  if (is_closed_) throw shutting_down();
  auto found = open_.find({tag.owner, tag.id});
  if (tag.starts) {
    const bool frees_a_place = found != open_.end() && found->second.use_count() == 1;
    if (usage_.count >= limits_.max_sequences && !frees_a_place) {
      fail(ErrorCode::kOverloaded, "the model has its `max_sequences` of {} open; end one, or retry later",
           limits_.max_sequences);
    }
    found = open_.insert_or_assign({tag.owner, tag.id}, std::make_shared<Sequence>(*this, tag)).first;
  } else if (found == open_.end()) {
    fail(
        "sequence {} is not open: it has ended, failed, or been idle for {:g} s; start it with "
        "`sequence_start`",
        quote(tag.id), seconds_of(limits_.timeout));
  }
  if (tag.runs && tag.step.value_or(found->second->tickets_) != found->second->tickets_) {
    break_off(*std::shared_ptr(found->second));
    fail("sequence {} has ended, since a step of it was lost or repeated; start it again", quote(tag.id));
  }
  Place place{found->second, found->second->tickets_++, tag.is_streamed || tag.ends};
  if (tag.ends) open_.erase(found);
  return place;
}

// A request that was sent behind one that fails counts on that one's step. So the sequence goes on only if
// the one that fails is its last, and has left the state as it was.
void Sequences::leave(Place& place, const std::optional<StateSummary>& state, std::optional<Error>& error) {
  const std::shared_ptr<Sequence> held = std::move(place.sequence);
  Sequence& sequence = *held;
  sequence.idle_since_ = Clock::now();
  if (!error) {
    ++sequence.turn;
    ++sequence.steps_;
    usage_.bytes += state.value_or(sequence.state_).bytes - sequence.state_.bytes;
    sequence.state_ = state.value_or(sequence.state_);
  } else if (!place.ends_if_it_fails && place.ticket + 1 == sequence.tickets_ && (!state || state->is_kept)) {
    --sequence.tickets_;
  } else if (!sequence.is_broken_) {
    break_off(sequence);
    error = Error(error->code(), fmt::format("{}; sequence {} has ended, so start it again", error->what(),
                                             quote(sequence.name_.second)));
  }
}

void Sequences::break_off(Sequence& sequence) {
  sequence.is_broken_ = true;
  if (const auto found = open_.find(sequence.name_); found != open_.end() && found->second.get() == &sequence)
    open_.erase(found);
}

void Sequences::close(const SequenceTag& tag, std::optional<std::uint64_t> key) {
  const auto found = open_.find({tag.owner, tag.id});
  if (found == open_.end() || found->second->key_ != key.value_or(found->second->key_)) return;
  found->second->is_broken_ = key.has_value();
  open_.erase(found);
}

void Sequences::close_all() {
  is_closed_ = true;
  open_.clear();
}

Clock::time_point Sequences::expire(Clock::time_point now) {
  Clock::time_point next = kNever;
  std::erase_if(open_, [&](const auto& each) {
    const Sequence& sequence = *each.second;
    const Clock::time_point due =
        (sequence.turn == sequence.tickets_ ? sequence.idle_since_ : now) + limits_.timeout;
    if (due > now) next = std::min(next, due);
    return due <= now;
  });
  return next;
}

}  // namespace sluice
