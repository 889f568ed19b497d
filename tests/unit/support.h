#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>

#include "base/thread.h"
#include "platform/machine.h"
#include "scheduler/batcher.h"
#include "scheduler/executor.h"
#include "scheduler/flow.h"
#include "scheduler/scheduler.h"

namespace sluice {

// While one lives, Clock stands still between calls to `advance`.
class ManualClock {
 public:
  ManualClock() { advance({}); }
  ~ManualClock() { Clock::manual_time().store(Clock::time_point::max()); }
  ManualClock(const ManualClock&) = delete;
  ManualClock& operator=(const ManualClock&) = delete;

  void advance(Clock::duration step) { Clock::manual_time().store(now_ += step); }

 private:
  Clock::time_point now_ = Clock::now();
};

}  // namespace sluice

namespace sluice::test {

template <typename Element>
Tensor tensor_of(DataType type, const std::vector<Element>& elements) {
  Tensor tensor = Tensor::allocate(type, {std::ssize(elements)});
  std::ranges::copy(elements, tensor.elements<Element>().begin());
  return tensor;
}

inline Tensor number(std::uint64_t value) {
  return tensor_of<std::uint64_t>(DataType::kUint64, {value});
}

inline std::uint64_t value_of(const Tensor& tensor) {
  return tensor.elements<std::uint64_t>().front();
}

inline auto fails_with(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

using Body = std::function<void(std::span<const Tensor>, std::span<Tensor>)>;

class FunctionExecutor final : public Executor {
 public:
  explicit FunctionExecutor(Body body) : body_(std::move(body)) {}

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const RunContext& /*context*/) override {
    body_(inputs, outputs);
  }

 private:
  Body body_;
};

// The allowed CPUs, in a ring.
inline Device core(std::size_t number) {
  return Device({allowed_cpus()[number % allowed_cpus().size()]});
}

inline void add_stage(Flow& flow, std::vector<std::size_t> inputs, std::vector<std::size_t> outputs,
                      const std::vector<Device>& devices, const Body& body) {
  Flow::Stage stage{.name = fmt::format("s{}", flow.stages.size()),
                    .inputs = std::move(inputs),
                    .outputs = std::move(outputs)};
  for (const Device& device : devices) {
    stage.replicas.push_back({std::make_unique<FunctionExecutor>(body), device});
  }
  flow.stages.push_back(std::move(stage));
}

inline Batcher run_flow(Flow flow, std::size_t queue = 0) {
  return {std::make_unique<Scheduler>(std::move(flow)), {queue}};
}

}  // namespace sluice::test
