#pragma once

#include <functional>
#include <unordered_map>

#include "base/mutex.h"
#include "scheduler/flow.h"
#include "scheduler/runner.h"

namespace sluice {

// The states of a flow's sequences, between their requests. A call borrows them, and they change only if it
// succeeds as a whole. A step that does not follow the one before it fails, so none is applied twice, and a
// state that was lost never starts afresh. Thread-safe, but a sequence has one call at a time.
class StateStore {
 public:
  using Replicas = std::vector<std::optional<std::size_t>>;  // by stage; none if any will do

  struct Loan {
    Replicas replicas;
    std::vector<std::span<const std::byte>> request;  // memory that its owner reuses after the answer
    std::vector<std::size_t> rows;  // of each sequence and of any padding, if they are joined
  };

  // `choose` gives a new sequence its replicas.
  StateStore(std::vector<Flow::State> states, std::uint64_t max_bytes,
             std::function<Replicas(std::uint64_t key)> choose);

  // Puts the states among the call's inputs.
  Loan lend(Runner::Call& call);

  // Takes the states out of the outputs, and tells the answer what became of each sequence.
  void take_back(std::span<const SequenceStep> steps, const Loan& loan, Answer& answer);

  void forget(std::uint64_t key);

 private:
  struct Held {
    std::uint64_t steps = 0;
    TensorList tensors;  // absent where another host has it
    Replicas replicas;
    StateSummary summary{.is_kept = true};
  };

  Held begin(std::uint64_t key, TensorList zeros);
  Held find(const SequenceStep& step);
  TensorList zeros_for(const TensorList& request, std::size_t rows) const;
  std::vector<TensorList> take_from(TensorList& outputs, const Loan& loan) const;
  StateSummary summary_of(const TensorList& tensors) const;
  void keep(std::span<const SequenceStep> steps, std::vector<TensorList> parts) SLUICE_REQUIRES(mutex_);
  void erase(std::uint64_t key) SLUICE_REQUIRES(mutex_);

  std::vector<Flow::State> states_;  // by ascending input
  const std::uint64_t max_bytes_;
  const std::function<Replicas(std::uint64_t)> choose_;

  Mutex mutex_;
  std::unordered_map<std::uint64_t, Held> held_ SLUICE_GUARDED_BY(mutex_);
  std::uint64_t bytes_ SLUICE_GUARDED_BY(mutex_) = 0;
};

}  // namespace sluice
