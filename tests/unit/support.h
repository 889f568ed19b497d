#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>

#include "core/executor.h"
#include "core/machine.h"
#include "scheduler/flow.h"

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

inline constexpr std::chrono::hours kEndlessPatience{1};

using Body = std::function<void(std::span<const Tensor>, std::span<Tensor>)>;

class FunctionExecutor final : public Executor {
 public:
  FunctionExecutor(Body body, bool fixed_cost) : body_(std::move(body)), fixed_cost_(fixed_cost) {}
  bool has_fixed_cost() const override { return fixed_cost_; }
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) override { body_(inputs, outputs); }

 private:
  Body body_;
  bool fixed_cost_;
};

// The allowed CPUs, in a ring.
inline Device core(std::size_t number) {
  return Device({allowed_cpus()[number % allowed_cpus().size()]});
}

inline void add_stage(Flow& flow, std::vector<std::size_t> inputs, std::vector<std::size_t> outputs,
                      const std::vector<Device>& devices, const Body& body, bool fixed_cost = false) {
  Flow::Stage stage{.name = fmt::format("s{}", flow.stages.size()),
                    .inputs = std::move(inputs),
                    .outputs = std::move(outputs)};
  for (const Device& device : devices) {
    stage.replicas.push_back({std::make_unique<FunctionExecutor>(body, fixed_cost), device});
  }
  flow.stages.push_back(std::move(stage));
}

}  // namespace sluice::test
