#include "scheduler/async_executor.h"

#include <future>

namespace sluice {

void AsyncExecutor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                        const RunContext& context) {
  struct Awaited final : Call {
    // The waiter may be gone before this returns, so the promise leaves first.
    void finish(Outcome outcome) override {
      std::promise<Outcome>(std::move(promise)).set_value(std::move(outcome));
    }

    std::promise<Outcome> promise;
  };
  Awaited call;
  call.inputs = inputs;
  call.outputs = outputs;
  call.context = &context;
  std::future<Outcome> finished = call.promise.get_future();
  start(call);
  if (const std::optional<Error> error = finished.get().error) throw Error(*error);
}

}  // namespace sluice
