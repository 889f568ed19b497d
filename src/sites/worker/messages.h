#pragma once

#include <variant>

#include "scheduler/runner.h"
#include "sites/worker/shared_heap.h"

// What the daemon and a serving worker tell each other. A slot is one of the runner's credits.
namespace sluice::worker {

inline constexpr std::chrono::milliseconds kHeartbeatPeriod{250};

// The descriptors that a worker is started with.
inline constexpr int kSocketDescriptor = 3;
inline constexpr int kInputsDescriptor = 4;
inline constexpr int kOutputsDescriptor = 5;

// The outputs' heap begins with a count for each stage, of the runs that it has open.
using OpenRunCount = std::atomic<int>;

struct Release {
  std::vector<std::uint64_t> answers;  // whose outputs the daemon has done with
};

struct StartRun {
  std::size_t slot = 0;
  Clock::time_point deadline;
  std::vector<TensorRef> inputs;
  Release release;
  std::vector<SequenceStep> sequences;
};

struct StopRun {
  std::size_t slot = 0;
};

struct Forget {
  std::uint64_t key = 0;  // of a sequence
};

struct Query {
  bool history = false;
};

struct Quit {};

using Command = std::variant<StartRun, StopRun, Release, Forget, Query, Quit>;

struct RunEnded {
  std::size_t slot = 0;
  std::uint64_t answer = 0;  // the worker keeps the outputs until this is released
  std::optional<Error> error;
  Clock::duration busy{};
  std::vector<TensorRef> outputs;
  std::vector<StateSummary> states;
};

struct Heartbeat {
  std::optional<std::string> outage;
};

struct Report {
  std::vector<StageCounters> counters;
  std::optional<History> history;
};

// Why a worker ended. One that gives up sends this as its last message.
struct Ending {
  enum class Cause : std::uint8_t {
    kFault,    // a crash or a sticky GPU error, which one of its calls may have caused
    kKilled,   // from outside, which is no call's fault unless the kernel wanted the memory
    kMemory,   // it outgrew its limit
    kOverdue,  // the run of `slot` was stuck, or went on after a stop
  };

  Cause cause = Cause::kFault;
  std::string what;                       // follows "its worker", as in "died of SIGSEGV in stage 'a'"
  ErrorCode code = ErrorCode::kInternal;  // for the guilty call
  std::size_t slot = 0;
};

using Event = std::variant<RunEnded, Heartbeat, Report, Ending>;

// A serving worker's reply to its task. Events follow it.
struct Ready {
  Runner::Traits traits;
  Heartbeat heartbeat;
  Report report;
  std::string details;  // for whoever wrote the task
};

}  // namespace sluice::worker
