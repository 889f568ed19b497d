#pragma once

#include <map>

#include "base/work_queue.h"
#include "gpu/stream_set.h"
#include "scheduler/async_executor.h"

namespace sluice {

// What an engine does with one stage on one GPU.
class GpuWork {
 public:
  virtual ~GpuWork() = default;

  virtual bool reads_on_host(std::size_t input) const = 0;

  // Whether `check`, which may refuse the inputs before each run, needs a copy of this input on the host.
  virtual bool checks_on_host(std::size_t /*input*/) const { return false; }
  virtual void check(std::span<const Tensor> /*inputs*/) const {}

  virtual bool prefers_few_shapes() const { return false; }  // as in Executor

  // Called inside GpuRun::compute, with each input where it is read. An output may be on the host or the GPU.
  virtual void enqueue(gpu::GpuRun& gpu_run, std::span<const Tensor> inputs, std::span<Tensor> outputs) = 0;

  // The memory that runs need apart from the weights. Any thread may call this.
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

  GpuExecutor(std::shared_ptr<gpu::StreamSet> streams, std::unique_ptr<GpuWork> work);

  const gpu::Gpu& gpu() const { return *streams_->gpu; }
  bool reads_on_host(std::size_t input) const { return work_->reads_on_host(input); }
  bool checks_on_host(std::size_t input) const { return work_->checks_on_host(input); }

  // Call deliver and receive before the first run. By default, tensors come from the host and go to it.
  void deliver(std::size_t output, Delivery delivery) { deliveries_[output] = delivery; }
  void receive(std::size_t input, const gpu::Gpu& from, std::shared_ptr<gpu::Link> link);

  // From now on a run whose outputs stay on GPUs is passed on as soon as it is enqueued. Its readers' streams
  // wait for its events, and its faults are those that fail every later run too.
  void order_by_events() { orders_by_events_ = true; }

  std::size_t depth() const override { return 3; }  // one each to copy in, compute and copy out
  void start(Call& call) override;
  bool prefers_few_shapes() const override { return work_->prefers_few_shapes(); }
  std::uint64_t working_bytes() const override { return work_->working_bytes(); }

 private:
  void enqueue(gpu::GpuRun& gpu_run, const Call& call);
  void pass_on_early(Call& call, std::shared_ptr<gpu::GpuRun> gpu_run);
  Tensor bring_in(gpu::GpuRun& gpu_run, std::size_t input, const Tensor& tensor);
  void time(const gpu::GpuRun& gpu_run, Clock::time_point started, Outcome& outcome);

  std::shared_ptr<gpu::StreamSet> streams_;
  std::unique_ptr<GpuWork> work_;
  std::map<std::size_t, Delivery> deliveries_;
  // By input and by the sender's context.
  std::map<std::pair<std::size_t, const gpu::Context*>, std::shared_ptr<gpu::Link>> links_;

  // The end of the last compute, by the device's clock and the host's. Only the thread of waits_ uses these.
  gpu::EventPtr last_event_;
  Clock::time_point last_end_;
  bool orders_by_events_ = false;
  std::atomic<Clock::duration> last_time_{};  // of a run that was passed on early

  WorkQueue waits_{"gpu-wait"};  // last, so that it ends while the rest is alive
};

}  // namespace sluice
