#include "sites/worker/call_server.h"

#include "base/text.h"
#include "gpu/modules.h"
#include "platform/machine.h"
#include "sites/worker/serialize.h"

namespace sluice::worker {
namespace {

using namespace std::chrono_literals;

constexpr auto kWatchPeriod = 10ms;
constexpr auto kTrimPeriod = 1s;
constexpr auto kLeastTimeToStop = 1s;
constexpr auto kTimeToGiveUp = 300ms;  // for an executor that ends a stuck run by itself
constexpr std::size_t kSmallestCheckedAllocation = std::size_t{1} << 20U;  // watch_runs sees the rest
constexpr std::uint64_t kLeastBytesOfARun = std::uint64_t{2} << 30U;

}  // namespace

class CallServer::Call final : public Runner::Call {
 public:
  Call(CallServer& server, std::size_t position) : slot(position), server_(server) {
    context.stop = stop.get_token();
  }

  void finish(Answer answer) override { server_.answer(*this, std::move(answer)); }

  const std::size_t slot;
  std::stop_source stop;
  Clock::time_point stopped_at = kNever;

 private:
  CallServer& server_;
};

CallServer::CallServer(DaemonLink& daemon, Options options)
    : daemon_(daemon),
      options_(std::move(options)),
      memory_(options_.max_memory),
      inputs_(Descriptor(kInputsDescriptor), SharedHeap::Role::kReader),
      outputs_(std::make_shared<SharedHeap>(Descriptor(kOutputsDescriptor), SharedHeap::Role::kWriter,
                                            options_.stages.size() * sizeof(OpenRunCount),
                                            [this](std::size_t bytes) { require_room_for(bytes); })) {
  BufferPool::global().set_upstream(outputs_);
}

CallServer::~CallServer() = default;

// The inputs that the worker has read count as its memory, although the daemon has long reused most of them.
void CallServer::require_room_for(std::size_t bytes) const {
  if (bytes < kSmallestCheckedAllocation || !memory_.passed_by(bytes)) return;
  inputs_.drop_pages();
  if (const auto limit = memory_.passed_by(bytes))
    fail(ErrorCode::kTooLarge, "a tensor of {} does not fit in {}; send less", format_bytes(bytes), *limit);
}

std::span<OpenRunCount> CallServer::open_run_counts() const {
  return {reinterpret_cast<OpenRunCount*>(outputs_->start()), options_.stages.size()};
}

void CallServer::serve(Scheduler& scheduler, std::string details) {
  scheduler_ = &scheduler;
  History history = scheduler.history();
  std::uint64_t working_bytes = 0;
  for (const History::Stage& stage : history.stages) working_bytes += stage.working_bytes;
  BufferPool::global().keep_at_least(2 * working_bytes);
  BufferPool::global().trim({});  // an engine's first runs use many sizes that later ones do not
  release_free_memory();
  memory_.find_children();
  if (const std::uint64_t at_rest = memory_.resident_bytes(); at_rest > options_.max_memory.value_or(at_rest))
    fail("its worker holds {} before any request; raise `max_memory`", format_bytes(at_rest));
  while (calls_.size() < scheduler.traits().credits) {
    Call& call = *calls_.emplace_back(std::make_unique<Call>(*this, calls_.size()));
    call.context.stuck_after = options_.stuck_after;
    if (!options_.max_memory) call.context.max_bytes = std::max(kLeastBytesOfARun, 2 * working_bytes);
  }
  time_to_stop_ = std::max<Clock::duration>(kLeastTimeToStop, Clock::now() - began_);  // what a restart costs
  daemon_.reply(encode(Ready{scheduler.traits(),
                             {scheduler.outage()},
                             {scheduler.counters(), std::move(history)},
                             std::move(details)}));

  Clock::time_point next_watch;
  Clock::time_point next_heartbeat;
  Clock::time_point next_trim;
  while (!quitting_) {
    const Clock::time_point now = Clock::now();
    const auto is_due = [&](Clock::time_point& next, Clock::duration period) {
      if (now < next) return false;
      next = now + period;
      return true;
    };
    const bool busy = in_flight_.load() > 0;
    if (busy && is_due(next_watch, kWatchPeriod)) watch_runs(now);
    if (is_due(next_heartbeat, kHeartbeatPeriod)) {
      if (busy) memory_.find_children();
      watch_gpu();
      send_heartbeat();
    }
    if (is_due(next_trim, kTrimPeriod)) {
      BufferPool::global().trim();
      release_free_memory();
    }
    if (auto bytes = daemon_.channel().receive((busy ? next_watch : next_heartbeat) - now))
      std::visit([&](const auto& command) { handle(command); }, decode<Command>(std::move(*bytes)));
  }
}

void CallServer::handle(const StartRun& start) {
  handle(start.release);
  in_flight_.fetch_add(1);  // also orders this after the slot's last answer
  Call& call = *calls_.at(start.slot);
  if (std::exchange(call.stopped_at, kNever) != kNever) call.context.stop = (call.stop = {}).get_token();
  call.context.deadline = start.deadline;
  call.context.sequences = start.sequences;
  call.inputs.clear();
  for (const TensorRef& input : start.inputs) call.inputs.push_back(inputs_.view(input, nullptr));
  scheduler_->start(call);
}

void CallServer::handle(const StopRun& stop) {
  Call& call = *calls_.at(stop.slot);
  if (call.stop.request_stop()) call.stopped_at = Clock::now();
}

void CallServer::handle(const Release& release) {
  const Lock lock(mutex_);
  for (const std::uint64_t answer : release.answers) held_outputs_.erase(answer);
}

void CallServer::handle(const Query& query) {
  daemon_.channel().send(encode(Event(
      Report{scheduler_->counters(), query.history ? std::optional(scheduler_->history()) : std::nullopt})));
}

// On a stage's thread.
void CallServer::answer(Call& call, Answer answer) {
  if (answer.error) watch_gpu();
  if (answer.error || told_of_outage_.load())
    send_heartbeat();  // so that readiness never lags behind answers
  RunEnded ended{.slot = call.slot,
                 .error = std::move(answer.error),
                 .busy = answer.busy,
                 .states = std::move(answer.states)};
  try {
    for (Tensor& output : answer.outputs)
      ended.outputs.push_back(outputs_->share(output, BufferPool::global()));
  } catch (const std::exception& error) {
    ended.error = as_error(error);
    ended.states.clear();  // the step was applied
  }
  if (!ended.error) {
    const Lock lock(mutex_);
    held_outputs_[ended.answer = ++answers_] = std::move(answer.outputs);
  }
  in_flight_.fetch_sub(1);
  daemon_.channel().send(encode(Event(std::move(ended))));
}

void CallServer::send_heartbeat() {
  const Lock lock(mutex_);  // or an older one might overtake it
  Heartbeat heartbeat{scheduler_->outage()};
  told_of_outage_.store(heartbeat.outage.has_value());
  daemon_.channel().send(encode(Event(std::move(heartbeat))));
}

void CallServer::watch_runs(Clock::time_point now) {
  for (const Scheduler::OpenRun& run : scheduler_->open_runs()) {
    const Call& call = **std::ranges::find(calls_, run.call,
                                           [](const auto& own) -> const Runner::Call* { return own.get(); });
    const bool stuck = now - run.began > options_.stuck_after + kTimeToGiveUp;
    const bool unstoppable = now - time_to_stop_ > std::max(run.began, call.stopped_at);
    if (!stuck && !unstoppable) continue;
    give_up({Ending::Cause::kOverdue,
             fmt::format("{} in stage {}, where one run took {:.1f} s",
                         stuck ? "was stuck" : "could not stop a request", quote(options_.stages[run.stage]),
                         seconds_of(now - run.began)),
             ErrorCode::kInternal, call.slot});
  }
  if (!memory_.passed()) return;
  inputs_.drop_pages();
  BufferPool::global().trim({});
  release_free_memory();
  if (const auto limit = memory_.passed())
    give_up({Ending::Cause::kMemory, "outgrew " + *limit, ErrorCode::kTooLarge});
}

// Only a new process can use the GPU again.
void CallServer::watch_gpu() {
  if (const auto fault = gpu::fatal_fault()) give_up({Ending::Cause::kFault, "lost its GPU: " + *fault});
}

void CallServer::give_up(const Ending& ending) {
  daemon_.channel().send(encode(Event(ending)));
  _exit(1);
}

}  // namespace sluice::worker
