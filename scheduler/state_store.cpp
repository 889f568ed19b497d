#include "scheduler/state_store.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <numeric>

#include "base/text.h"

namespace sluice {
namespace {

bool lies_in(const Tensor& tensor, std::span<const std::byte> memory) {
  const std::byte* const first = tensor.bytes().data();
  return !std::less()(first, memory.data()) && std::less()(first, memory.data() + memory.size());
}

}  // namespace

StateStore::StateStore(std::vector<Flow::State> states, std::uint64_t max_bytes,
                       std::function<Replicas(std::uint64_t)> choose)
    : states_(std::move(states)), max_bytes_(max_bytes), choose_(std::move(choose)) {
  std::ranges::sort(states_, {}, &Flow::State::input);
}

// `rows` is 0 unless the request is a part of a batch.
TensorList StateStore::zeros_for(const TensorList& request, std::size_t rows) const {
  TensorList zeros;
  for (const Flow::State& state : states_) {
    Shape shape = state.first_shape;
    if (const auto& from = state.rows)
      shape[from->axis] =
          rows > 0 ? static_cast<std::int64_t>(rows) : request.at(from->input).shape().at(from->input_axis);
    if (element_count(shape) * size_of(state.type) > max_bytes_)
      fail(ErrorCode::kTooLarge, "its state would pass the model's `max_state` of {}",
           format_bytes(max_bytes_));
    std::ranges::fill(zeros.emplace_back(Tensor::allocate(state.type, shape)).bytes(), std::byte{});
  }
  return zeros;
}

// The zeros are not kept, since a first step that fails makes them anew.
StateStore::Held StateStore::begin(std::uint64_t key, TensorList zeros) {
  const Replicas replicas = choose_(key);
  const Lock lock(mutex_);
  erase(key);
  held_[key] = {.replicas = replicas};
  return {.tensors = std::move(zeros), .replicas = replicas};
}

StateStore::Held StateStore::find(const SequenceStep& step) {
  const Lock lock(mutex_);
  const auto held = held_.find(step.key);
  if (held == held_.end() || held->second.steps != step.number)
    fail(ErrorCode::kUnavailable, "its state was lost, as it is when the model's worker restarts");
  return held->second;
}

StateStore::Loan StateStore::lend(Runner::Call& call) {
  const std::vector<SequenceStep>& steps = call.context.sequences;
  Loan loan;
  for (const Tensor& input : call.inputs) {
    if (input.present() && is_numeric(input.type())) loan.request.emplace_back(input.bytes());
  }
  const std::size_t all_rows = rows_of(call.inputs);
  const bool is_joined = steps.size() > 1 || (steps.front().rows > 0 && all_rows > steps.front().rows);

  std::vector<TensorList> parts;
  for (const SequenceStep& step : steps) {
    Held held =
        step.number == 0 ? begin(step.key, zeros_for(call.inputs, is_joined ? step.rows : 0)) : find(step);
    parts.push_back(std::move(held.tensors));
    loan.replicas = std::move(held.replicas);
  }

  TensorList lent = parts.front();
  if (is_joined) {
    std::vector<const TensorList*> listed;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (rows_of(parts[i]) != steps[i].rows || !joinable(parts.front(), parts[i]))
        fail("the states of a batch differ in shape");
      listed.push_back(&parts[i]);
      loan.rows.push_back(steps[i].rows);
    }
    loan.rows.push_back(all_rows - std::reduce(loan.rows.begin(), loan.rows.end()));
    lent = join_rows(listed, all_rows);
  }
  for (std::size_t i = 0; i < states_.size(); ++i)
    call.inputs.insert(call.inputs.begin() + static_cast<std::ptrdiff_t>(states_[i].input),
                       std::move(lent[i]));
  return loan;
}

// A view would keep its whole batch alive, or outlive the request's memory. So it is copied.
std::vector<TensorList> StateStore::take_from(TensorList& outputs, const Loan& loan) const {
  TensorList taken;
  TensorList others;
  for (const Flow::State& state : states_) {
    const Tensor& tensor = taken.emplace_back(outputs.at(state.output));
    if (tensor.present() ? tensor.type() != state.type : !state.may_be_remote)
      fail(ErrorCode::kInternal, "a stage did not give its state");
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (std::ranges::count(states_, i, &Flow::State::output) == 0) others.push_back(std::move(outputs[i]));
  }
  outputs = std::move(others);

  auto parts =
      loan.rows.empty() ? std::optional(std::vector<TensorList>(1, taken)) : split_rows(taken, loan.rows);
  if (!parts || (!loan.rows.empty() && !split_rows(outputs, loan.rows)))
    fail(ErrorCode::kInternal, "the rows of a batch cannot be told apart");
  if (!loan.rows.empty()) parts->pop_back();
  for (TensorList& part : *parts) {
    for (Tensor& tensor : part) {
      const auto holds_it = [&](auto memory) { return lies_in(tensor, memory); };
      if (tensor.data() && (!loan.rows.empty() || std::ranges::any_of(loan.request, holds_it)))
        tensor = copy_of(tensor);
    }
  }
  return std::move(*parts);
}

// A state that has kept its first shape counts for nothing, so that it can join those of new sequences.
StateSummary StateStore::summary_of(const TensorList& tensors) const {
  StateSummary summary{.is_kept = true};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    summary.bytes += tensors[i].byte_count();
    Shape shape = tensors[i].shape();
    if (shape.empty() || states_[i].first_shape.empty()) continue;
    shape.front() = states_[i].first_shape.front();
    if (shape != states_[i].first_shape) boost::hash_range(summary.shapes, shape.begin(), shape.end());
  }
  return summary;
}

void StateStore::keep(std::span<const SequenceStep> steps, std::vector<TensorList> parts) {
  std::vector<StateSummary> summaries;
  std::uint64_t bytes = bytes_;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].ends) parts[i].clear();
    bytes += summaries.emplace_back(summary_of(parts[i])).bytes;
    bytes -= held_.at(steps[i].key).summary.bytes;
  }
  if (bytes > max_bytes_ && summaries.front().bytes > max_bytes_)
    fail(ErrorCode::kTooLarge, "its state would pass the model's `max_state` of {}",
         format_bytes(max_bytes_));
  if (bytes > max_bytes_) {
    fail(ErrorCode::kOverloaded, "the open sequences fill the model's `max_state` of {}; retry later",
         format_bytes(max_bytes_));
  }
  bytes_ = bytes;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Held& held = held_.at(steps[i].key);
    held = {steps[i].number + 1, std::move(parts[i]), std::move(held.replicas), summaries[i]};
  }
}

// After a failure, nobody knows whether another host has applied the step.
void StateStore::take_back(std::span<const SequenceStep> steps, const Loan& loan, Answer& answer) {
  try {
    if (!answer.error) {
      std::vector<TensorList> parts = take_from(answer.outputs, loan);
      const Lock lock(mutex_);
      keep(steps, std::move(parts));
    }
  } catch (const std::exception& error) {
    answer = {.error = as_error(error), .busy = answer.busy};
  }
  const bool is_unsure = answer.error && std::ranges::any_of(states_, &Flow::State::may_be_remote);
  const Lock lock(mutex_);
  for (const SequenceStep& step : steps) {
    if (is_unsure) erase(step.key);
    const auto held = held_.find(step.key);
    const bool is_whole =
        held != held_.end() ? held->second.steps == step.number + (answer.error ? 0 : 1) : false;
    answer.states.push_back(is_whole ? held->second.summary : StateSummary());
  }
}

void StateStore::erase(std::uint64_t key) {
  if (const auto gone = held_.extract(key)) bytes_ -= gone.mapped().summary.bytes;
}

void StateStore::forget(std::uint64_t key) {
  const Lock lock(mutex_);
  erase(key);
}

}  // namespace sluice
