// How a Batcher gives the requests of a sequence their turns.

#include "scheduler/batcher.h"

namespace sluice {

void Batcher::admit_to_sequence(Request& request) {
  request.place_ = sequences_->admit(request.sequence);
  request.key_ = request.place_.sequence->key();
  request.sequence.keeps_alive.reset();
  wake_timer_by(Clock::now() + sequences_->limits().timeout);
}

// Lets those whose turn it is wait for the stages, and answers those that are not to run.
void Batcher::release_held() {
  for (bool again = true; again;) {
    std::vector<std::pair<std::shared_ptr<Request>, std::optional<Error>>> answered;
    for (std::shared_ptr<Request>& request : held_) {
      std::optional<Error> failure = request->place_.sequence->failure();
      if (!failure && request->place_.sequence->turn != request->place_.ticket) continue;
      if (!failure && request->sequence.runs) {
        waiting_.push_back(std::move(request));
      } else {
        sequences_->leave(request->place_, std::nullopt, failure);
        answered.emplace_back(std::move(request), std::move(failure));
      }
    }
    std::erase(held_, nullptr);
    again = !answered.empty();
    if (!again) return;
    unanswered_ -= answered.size();
    answered_.notify_all();
    const Unlock unlocked(mutex_);
    for (auto& [request, error] : std::exchange(answered, {}))
      request->answer({.error = std::move(error)}, {});
  }
}

bool Batcher::has_sequence(const SequenceTag& tag) const {
  const Lock lock(mutex_);
  return sequences_ && sequences_->is_open(tag);
}

void Batcher::close_sequence(const SequenceTag& tag) {
  const Lock lock(mutex_);
  if (sequences_) sequences_->close(tag);
}

void Batcher::abandon_sequence(const Request& request) {
  const Lock lock(mutex_);
  if (sequences_)
    sequences_->close(request.sequence, request.key_ > 0 ? std::optional(request.key_) : std::nullopt);
}

void Batcher::close_sequences() {
  const Lock lock(mutex_);
  if (sequences_) sequences_->close_all();
}

Sequences::Usage Batcher::sequence_usage() const {
  const Lock lock(mutex_);
  return sequences_ ? sequences_->usage() : Sequences::Usage();
}

}  // namespace sluice
