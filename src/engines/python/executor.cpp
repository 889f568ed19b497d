#include "engines/python/executor.h"

#include "base/log.h"
#include "engines/python/interpreter.h"
#include "tensor/signature_json.h"

namespace sluice::python {
namespace {

constexpr std::chrono::milliseconds kLeastTimeToFinish{500};
constexpr std::chrono::seconds kLeastTimeToStart{10};

// A replica, which outlives any number of processes.
class PythonExecutor final : public Executor {
 public:
  PythonExecutor(const PythonStage& stage, std::vector<std::size_t> inputs, Device device)
      : storage_(stage.storage()),
        files_(stage.files()),
        signature_(stage.signature()),
        order_(std::move(inputs)),
        device_(std::move(device)),
        arguments_(signature_.inputs.size()) {
    restart();
  }

  void await_start(const RunContext& context) {
    if (is_ready_) return;
    if (!process_) restart();
    const bool is_first = start_time_ == Clock::duration();
    const auto watch = [&] {
      if (context.stop.stop_requested()) throw nobody_waits();
      if (!is_first && Clock::now() - began_ > kLeastTimeToStart + (10 * start_time_))
        fail("its constructor took over ten times as long as at first");
    };
    try {
      const Signature found = process_->describe(watch).signature;
      if (to_json(found) != to_json(signature_))
        fail("the class no longer has the inputs and outputs that it had when it was read or exported");
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kCancelled) process_.reset();
      throw;
    }
    if (is_first) start_time_ = Clock::now() - began_;
    is_ready_ = true;
  }

  // A process may have been killed from outside, or damaged by an earlier run. So a run is at fault only if
  // it also ends a fresh one.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) override {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const TensorSpec& spec = signature_.inputs[order_[i]];
      check_given(spec, inputs[i].present());
      check_input(spec, inputs[i].type(), inputs[i].shape());
    }
    for (bool is_second_try = false;; is_second_try = true) {
      try {
        await_start(context);
      } catch (const Error& error) {
        if (error.code() == ErrorCode::kCancelled) throw;
        if (is_second_try) fail(ErrorCode::kUnavailable, "it cannot start again: {}", error.what());
        continue;
      }
      try {
        return call(inputs, outputs, context);
      } catch (const Interpreter::Ended& ended) {
        replace_process(ended.what());
        if (is_second_try)
          fail(ErrorCode::kInternal, "this request ended its Python process, which {}", ended.what());
      }
    }
  }

  bool ends_overdue_runs() const override { return true; }

 private:
  void restart() {
    is_ready_ = false;
    process_.reset();
    began_ = Clock::now();
    process_ = std::make_unique<Interpreter>(files_, device_, false);
  }

  void replace_process(std::string_view why) {
    log::error("{}: its Python process {}; starting another", files_.python.name, why);
    restart();
  }

  // Code that is interrupted midway may leave its object in any state. So a run that nobody waits for may go
  // on for about as long as a new process would take, and then loses its process.
  void call(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunContext& context) {
    struct Overdue {
      std::string why;
    };
    struct Limits {
      Clock::time_point began;
      Clock::duration time_to_finish;
      Clock::time_point stopped_at = kNever;
    } limits{Clock::now(), std::max<Clock::duration>(kLeastTimeToFinish, start_time_ / 2)};
    const auto watch = [&limits, &context] {
      const Clock::time_point now = Clock::now();
      if (context.stop.stop_requested()) limits.stopped_at = std::min(limits.stopped_at, now);
      if (now - limits.began > context.stuck_after)
        throw Overdue{fmt::format("was stuck for {:.1f} s", seconds_of(now - limits.began))};
      if (now - limits.time_to_finish > limits.stopped_at)
        throw Overdue{"went on with a request that was given up"};
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) arguments_[order_[i]] = &inputs[i];
    try {
      process_->call(signature_, arguments_, outputs, watch);
    } catch (const Overdue& overdue) {
      replace_process(overdue.why);
      fail(ErrorCode::kInternal, "its Python process {}", overdue.why);
    }
  }

  const std::shared_ptr<const ScratchDir> storage_;
  const StageFiles files_;
  const Signature signature_;
  const std::vector<std::size_t> order_;
  const Device device_;
  Clock::time_point began_;       // of the latest process
  Clock::duration start_time_{};  // of the first process
  std::vector<const Tensor*> arguments_;
  std::unique_ptr<Interpreter> process_;  // null after a start that failed
  bool is_ready_ = false;
};

}  // namespace

std::vector<std::unique_ptr<Executor>> make_executors(const PythonStage& stage,
                                                      const std::vector<std::size_t>& inputs,
                                                      const std::vector<Device>& devices) {
  std::vector<std::unique_ptr<PythonExecutor>> starting;
  for (const Device& device : devices)
    starting.push_back(std::make_unique<PythonExecutor>(stage, inputs, device));
  std::vector<std::unique_ptr<Executor>> executors;
  for (auto& executor : starting) {
    try {
      executor->await_start({});
    } catch (const Error& error) {
      fail(error.code(), "{}. It runs on a copy of its files: if it misses one, list that under `files`",
           error.what());
    }
    executors.push_back(std::move(executor));
  }
  return executors;
}

}  // namespace sluice::python
