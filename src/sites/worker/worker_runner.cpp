#include "sites/worker/worker_runner.h"

#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "sites/worker/serialize.h"

namespace sluice::worker {
namespace {

constexpr std::chrono::seconds kLongestSilence{10};
constexpr std::chrono::milliseconds kLongestWaitForAReport{500};
constexpr std::chrono::seconds kLongestPause{5};
constexpr std::chrono::seconds kLongestWaitForAWorker{60};
constexpr std::chrono::seconds kLongestWaitForMemory{5};
constexpr int kMostKillsOfOneCall = 3;

}  // namespace

// One call, from `start` until it is finished, through as many workers as that takes.
struct WorkerRunner::Slot {
  // The evidence against the call, from the workers that ended or lacked memory while they had it.
  struct Suspicion {
    bool runs_alone = false;
    bool ran_first = false;  // in its worker, which no other call can have damaged
    int kills = 0;
    Clock::time_point waits_for_memory_until;  // earlier answers hold the worker's memory until they are sent
  };

  std::size_t index = 0;
  Call* call = nullptr;
  std::vector<TensorRef> inputs;  // the call holds their memory
  Suspicion suspicion;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;
};

// One worker's heap. Answers hold it, so they outlive the worker.
struct WorkerRunner::Outputs {
  explicit Outputs(std::size_t stages)
      : heap(SharedHeap::make_file(), SharedHeap::Role::kReader, stages * sizeof(OpenRunCount)) {}

  Release take_released() {
    const Lock lock(mutex);
    return {std::exchange(released, {})};
  }

  bool has_leases() {
    const Lock lock(mutex);
    return !leased.empty();
  }

  // Once the worker has ended.
  void keep_only_leases() {
    std::vector<TensorRef> kept;
    {
      const Lock lock(mutex);
      for (const auto& [answer, refs] : leased) kept.insert(kept.end(), refs.begin(), refs.end());
    }
    heap.discard_all_but(std::move(kept));
  }

  SharedHeap heap;
  SpinLock mutex;
  std::map<std::uint64_t, std::vector<TensorRef>> leased SLUICE_GUARDED_BY(mutex);  // by answer
  std::vector<std::uint64_t> released SLUICE_GUARDED_BY(mutex);
};

WorkerRunner::WorkerRunner(Options options)
    : options_(std::move(options)),
      inputs_(std::make_shared<SharedHeap>(SharedHeap::make_file(), SharedHeap::Role::kWriter)),
      input_pool_(std::make_shared<BufferPool>(inputs_)) {
  Ready ready = start_worker();
  traits_ = ready.traits;
  details_ = std::move(ready.details);
  while (slots_.size() < traits_.credits) {
    free_.push_back(slots_.emplace_back(std::make_unique<Slot>()).get());
    slots_.back()->index = slots_.size() - 1;
  }
  supervisor_ = std::thread([this] { supervise(); });
  name_thread(supervisor_.native_handle(), "supervisor");
}

// NOLINTNEXTLINE(bugprone-exception-escape): encoding into memory fails only for lack of it
WorkerRunner::~WorkerRunner() {
  {
    const Lock lock(mutex_);
    closing_ = true;
    if (up_ != nullptr) up_->channel().send(encode(Command(Quit())));
    changed_.notify_all();
  }
  supervisor_.join();
}

void WorkerRunner::start(Call& call) {
  Slot* slot = nullptr;
  {
    const Lock lock(mutex_);
    slot = free_.back();
    free_.pop_back();
  }
  slot->call = &call;
  try {
    for (Tensor& input : call.inputs) slot->inputs.push_back(inputs_->share(input, *input_pool_));
  } catch (const std::exception& error) {
    return finish(*slot, {.error = as_error(error)});
  }
  slot->on_stop.emplace(call.context.stop, [this, slot] {
    const Lock lock(mutex_);
    if (up_ != nullptr && std::ranges::count(sent_, slot) > 0)
      up_->channel().send(encode(Command(StopRun{slot->index})));
  });
  std::optional<Error> error;
  {
    const Lock lock(mutex_);
    error = cannot_start_;
    if (!error) pending_.push_back(slot);
    send_pending();
  }
  if (error) finish(*slot, {.error = std::move(error)});
}

void WorkerRunner::forget(std::uint64_t key) {
  const Lock lock(mutex_);
  if (up_ != nullptr) up_->channel().send(encode(Command(Forget{key})));
}

void WorkerRunner::send_pending() {
  while (up_ != nullptr && !pending_.empty()) {
    Slot& slot = *pending_.front();
    if (!sent_.empty() && (slot.suspicion.runs_alone || sent_.front()->suspicion.runs_alone)) return;
    if (slot.suspicion.runs_alone && Clock::now() < slot.suspicion.waits_for_memory_until &&
        outputs_->has_leases())
      return;
    pending_.pop_front();
    sent_.push_back(&slot);
    slot.suspicion.ran_first = std::exchange(worker_is_fresh_, false);
    const RunContext& context = slot.call->context;
    up_->channel().send(encode(Command(
        StartRun{slot.index, context.deadline, slot.inputs, outputs_->take_released(), context.sequences})));
    if (context.stop.stop_requested()) up_->channel().send(encode(Command(StopRun{slot.index})));
  }
}

// The slot must be in no list.
void WorkerRunner::finish(Slot& slot, Answer answer) {
  Call& call = *slot.call;
  slot.on_stop.reset();  // without the lock: it waits for a callback that has begun
  slot.inputs.clear();
  slot.suspicion = {};
  {
    const Lock lock(mutex_);
    free_.push_back(&slot);
  }
  call.finish(std::move(answer));
}

Ready WorkerRunner::start_worker() {
  const Clock::time_point began = Clock::now();
  process_.reset();
  outputs_ = std::make_shared<Outputs>(options_.stages.size());
  process_ = std::make_unique<Process>(options_.model, options_.folder->path(), options_.task(details_),
                                       std::vector{inputs_->file(), outputs_->heap.file()});
  const auto during = [&] {
    return open_stages().empty() ? "while loading" : "while warming up" + open_stages();
  };
  auto ready = decode<Ready>(process_->await_reply(options_.longest_start, during, [&] {
    const Lock lock(mutex_);
    return !closing_;
  }));
  ready_at_ = Clock::now();
  start_time_ = ready_at_ - began;

  const Lock lock(mutex_);
  up_ = process_.get();
  worker_is_fresh_ = true;
  cannot_start_.reset();
  outage_ = ready.heartbeat.outage;
  counters_ = std::move(ready.report.counters);
  history_ = ready.report.history.value_or(History());
  if (closing_) up_->channel().send(encode(Command(Quit())));
  send_pending();
  return ready;
}

void WorkerRunner::supervise() {
  do {
    const Ending ending = listen();
    {
      const Lock lock(mutex_);
      up_ = nullptr;
      reports_ = queries_;
      changed_.notify_all();
      if (closing_) return;
      ++restarts_;
      failed_starts_ = 0;
      down_since_ = Clock::now();
    }
    log::error("model {}: its worker {}; starting another", options_.model, ending.what);
    blame(ending);
  } while (restart());
}

// Returns when the worker has ended. Silence is counted in waits, as the daemon may have been paused with it.
Ending WorkerRunner::listen() {
  std::optional<Ending> ending;
  try {
    for (Clock::duration silence{}; !ending;) {
      std::optional<std::string> bytes = process_->channel().receive(kHeartbeatPeriod);
      silence = bytes ? Clock::duration() : silence + kHeartbeatPeriod;
      if (silence >= kLongestSilence) ending = {Ending::Cause::kKilled, "stopped answering"};
      if (!bytes) continue;
      auto event = decode<Event>(std::move(*bytes));
      if (auto* ended = std::get_if<RunEnded>(&event)) {
        handle(std::move(*ended));
      } else if (const auto* heartbeat = std::get_if<Heartbeat>(&event)) {
        input_pool_->trim();
        const Lock lock(mutex_);
        outage_ = heartbeat->outage;
        if (Release release = outputs_->take_released(); !release.answers.empty())
          process_->channel().send(encode(Command(std::move(release))));
        send_pending();
      } else if (auto* report = std::get_if<Report>(&event)) {
        const Lock lock(mutex_);
        counters_ = std::move(report->counters);
        if (report->history) history_ = std::move(*report->history);
        ++reports_;
        report_due_ = Clock::now() + kLongestWaitForAReport;
        changed_.notify_all();
      } else {
        ending = std::get<Ending>(std::move(event));
      }
    }
  } catch (const Channel::Closed&) {
    ending = process_->end();
  } catch (const std::exception& error) {
    ending = {Ending::Cause::kFault, fmt::format("sent a damaged message ({})", error.what())};
  }
  process_->end();
  if (ending->cause != Ending::Cause::kOverdue) ending->what += open_stages();
  outputs_->keep_only_leases();
  return *ending;
}

// Names the stages that were running when the worker ended, as in " in stage 'a' or 'b'".
std::string WorkerRunner::open_stages() const {
  const auto* const counts = reinterpret_cast<const OpenRunCount*>(outputs_->heap.start());
  std::string text;
  for (std::size_t i = 0; i < options_.stages.size(); ++i) {
    if (counts[i].load() > 0) text += (text.empty() ? " in stage " : " or ") + quote(options_.stages[i]);
  }
  return text;
}

void WorkerRunner::handle(RunEnded ended) {
  Answer answer{.error = std::move(ended.error), .busy = ended.busy, .states = std::move(ended.states)};
  if (!answer.error) {
    if (ended.outputs.size() != options_.output_count) fail("the number of outputs is wrong");
    const std::shared_ptr<void> lease(nullptr, [outputs = outputs_, id = ended.answer](void* /*null*/) {
      const Lock lock(outputs->mutex);
      outputs->leased.erase(id);
      outputs->released.push_back(id);
    });
    for (const TensorRef& output : ended.outputs)
      answer.outputs.push_back(outputs_->heap.view(output, lease));
    const Lock lock(outputs_->mutex);
    outputs_->leased.emplace(ended.answer, std::move(ended.outputs));
  }
  Slot& slot = *slots_.at(ended.slot);
  bool again = false;
  {
    const Lock lock(mutex_);
    if (std::erase(sent_, &slot) == 0) fail("it answers no call");
    // The memory that it lacked may have been another call's.
    again = answer.error && answer.error->code() == ErrorCode::kTooLarge &&
            !std::exchange(slot.suspicion.runs_alone, true);
    if (again) {
      slot.suspicion.waits_for_memory_until = Clock::now() + kLongestWaitForMemory;
      pending_.push_front(&slot);
    }
    send_pending();
  }
  if (!again) finish(slot, std::move(answer));
}

// A crash may come from damage that an earlier call did, or from a signal that someone sent. So a call is
// guilty of one only if it then also crashes a fresh worker, alone.
void WorkerRunner::blame(const Ending& ending) {
  Slot* guilty = nullptr;
  {
    const Lock lock(mutex_);
    const std::vector<Slot*> suspects = std::exchange(sent_, {});
    for (Slot* slot : suspects | std::views::reverse) {
      Slot::Suspicion& suspicion = slot->suspicion;
      bool is_guilty = false;
      switch (ending.cause) {
        case Ending::Cause::kFault: is_guilty = suspicion.runs_alone && suspicion.ran_first; break;
        case Ending::Cause::kKilled:
          is_guilty = suspicion.runs_alone && ++suspicion.kills == kMostKillsOfOneCall;
          break;
        case Ending::Cause::kMemory: is_guilty = suspects.size() == 1; break;
        case Ending::Cause::kOverdue: is_guilty = slot->index == ending.slot; break;
      }
      suspicion.runs_alone |= ending.cause != Ending::Cause::kOverdue;
      if (is_guilty) {
        guilty = slot;
      } else {
        pending_.push_front(slot);
      }
    }
  }
  if (guilty != nullptr)
    finish(*guilty,
           {.error = Error(ending.code, "this request ended the model's worker, which " + ending.what)});
}

// Finishes the pending calls that nobody waits for, or with an error, all of them.
void WorkerRunner::fail_pending(const std::optional<Error>& error) {
  std::vector<Slot*> leaving;
  {
    const Lock lock(mutex_);
    if (error) cannot_start_ = error;
    std::erase_if(pending_, [&](Slot* slot) {
      const bool leaves = error || slot->call->context.stop.stop_requested();
      if (leaves) leaving.push_back(slot);
      return leaves;
    });
  }
  for (Slot* slot : leaving) finish(*slot, {.error = error.value_or(nobody_waits())});
}

// Returns false if the runner is closing. Starts take at most half of the time, so that a client that keeps
// crashing its model cannot take the other models' cores.
bool WorkerRunner::restart() {
  const Clock::time_point began = Clock::now();
  Clock::duration pause = start_time_;
  for (Clock::time_point next = ready_at_ + pause;; next = Clock::now() + pause) {
    fail_pending(std::nullopt);
    {
      const Lock lock(mutex_);
      while (!closing_ && changed_.wait_until(mutex_, next)) continue;
      if (closing_) return false;
    }
    try {
      start_worker();
      return true;
    } catch (const std::exception& error) {
      process_.reset();
      log::error("model {} cannot start again: {}", options_.model, error.what());
      const bool was_killed = code_of(error) == ErrorCode::kCancelled;
      if (was_killed && Clock::now() < began + kLongestWaitForAWorker) continue;
      fail_pending(
          Error(ErrorCode::kUnavailable, fmt::format("the model cannot start again: {}", error.what())));
      const Lock lock(mutex_);
      ++failed_starts_;
      pause = std::max(start_time_, std::min<Clock::duration>(2 * pause, kLongestPause));
    }
  }
}

// A worker that is slow to answer keeps no caller for long. Its last report stands in.
void WorkerRunner::refresh(bool history) const {
  if (up_ == nullptr) return;
  if (reports_ == queries_) report_due_ = Clock::now() + kLongestWaitForAReport;
  if (Clock::now() >= report_due_) return;
  up_->channel().send(encode(Command(Query{history})));
  for (const std::uint64_t own = ++queries_; reports_ < own && changed_.wait_until(mutex_, report_due_);)
    continue;
}

std::vector<StageCounters> WorkerRunner::counters() const {
  const Lock lock(mutex_);
  refresh(false);
  return counters_;
}

History WorkerRunner::history() const {
  const Lock lock(mutex_);
  refresh(true);
  return history_;
}

Runner::WorkerStatus WorkerRunner::worker() const {
  const Lock lock(mutex_);
  constexpr int kMostFailedStarts = 3;
  if (up_ != nullptr) return {up_->pid(), restarts_};
  return {0, restarts_,
          failed_starts_ >= kMostFailedStarts || Clock::now() > down_since_ + options_.longest_start};
}

// A restart is no outage: calls wait for it. Otherwise one client could take the whole daemon out of service.
std::optional<std::string> WorkerRunner::outage() const {
  const Lock lock(mutex_);
  return cannot_start_ ? cannot_start_->what() : outage_;
}

}  // namespace sluice::worker
