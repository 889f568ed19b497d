#pragma once

#include <map>

#include "core/async_executor.h"
#include "core/work_queue.h"
#include "devices/transport/conveyor.h"

namespace sluice {

// What an engine does with one stage on one GPU.
class GpuWork {
 public:
  virtual ~GpuWork() = default;

  virtual bool reads_on_host(std::size_t input) const = 0;

  // Before each run, `check` may refuse the inputs. It needs those of which this says so on the host as well.
  virtual bool checks_on_host(std::size_t /*input*/) const { return false; }
  virtual void check(std::span<const Tensor> /*inputs*/) const {}

  virtual bool prefers_few_shapes() const { return false; }  // as in Executor

  // Inside Trip::compute, with each input where it is read. An output may be on the host or on the GPU.
  virtual void enqueue(gpu::Trip& trip, std::span<const Tensor> inputs, std::span<Tensor> outputs) = 0;

  // Apart from the weights. Any thread may call this.
  virtual std::uint64_t working_bytes() const = 0;
};

// Moves a stage's tensors to its GPU and back, around an engine's work. The caller of start only enqueues. A
// thread of its own sleeps until each run has ended, so a tensor is whole before it is passed on.
class GpuExecutor final : public AsyncExecutor {
 public:
  // Where an output's readers need it.
  struct Delivery {
    bool to_host = true;
    bool on_gpu = false;
  };

  GpuExecutor(std::shared_ptr<gpu::Conveyor> conveyor, std::unique_ptr<GpuWork> work);

  const gpu::Gpu& gpu() const { return *conveyor_->gpu; }
  bool reads_on_host(std::size_t input) const { return work_->reads_on_host(input); }
  bool checks_on_host(std::size_t input) const { return work_->checks_on_host(input); }

  // Before the first run. Without these, tensors come from the host and go to it.
  void deliver(std::size_t output, Delivery delivery) { deliveries_[output] = delivery; }
  void receive(std::size_t input, const gpu::Gpu& from, std::shared_ptr<gpu::Link> link);

  std::size_t depth() const override { return 3; }  // one each to copy in, compute and copy out
  void start(Call& call) override;
  bool prefers_few_shapes() const override { return work_->prefers_few_shapes(); }
  std::uint64_t working_bytes() const override { return work_->working_bytes(); }

 private:
  void enqueue(gpu::Trip& trip, const Call& call);
  Tensor bring_in(gpu::Trip& trip, std::size_t input, const Tensor& tensor);
  void time(const gpu::Trip& trip, Clock::time_point started, Outcome& outcome);

  std::shared_ptr<gpu::Conveyor> conveyor_;
  std::unique_ptr<GpuWork> work_;
  std::map<std::size_t, Delivery> deliveries_;
  std::map<std::pair<std::size_t, const gpu::Context*>, std::shared_ptr<gpu::Link>>
      links_;  // by input and sender

  // The waiting thread's: the end of the last compute, by both clocks.
  gpu::EventPtr last_event_;
  Clock::time_point last_end_;

  WorkQueue waits_{"gpu-wait"};  // last, so that it ends while the rest is alive
};

}  // namespace sluice
