#include "gpu/stage/executor.h"

#include <algorithm>

namespace sluice {
namespace {

// After a fatal fault, even work that seems to have ended well may have been cut short.
void require_no_fatal_fault(const gpu::Gpu& gpu) {
  if (const auto fault = gpu.driver().fatal_fault())
    fail(ErrorCode::kUnavailable, "the GPU is lost: {}", *fault);
}

template <typename Step>
std::optional<Error> error_of(const Step& step) {
  try {
    step();
    return std::nullopt;
  } catch (const std::exception& error) {
    return as_error(error);
  }
}

}  // namespace

GpuExecutor::GpuExecutor(std::shared_ptr<gpu::StreamSet> streams, std::unique_ptr<GpuWork> work)
    : streams_(std::move(streams)), work_(std::move(work)) {}

void GpuExecutor::receive(std::size_t input, const gpu::Gpu& from, std::shared_ptr<gpu::Link> link) {
  links_[{input, &from.context()}] = std::move(link);
}

// A run that fails is waited for like any other, since part of it may be under way.
void GpuExecutor::start(Call& call) {
  const Clock::time_point started = Clock::now();
  auto gpu_run = std::make_shared<gpu::GpuRun>(*streams_);
  std::optional<Error> refusal = error_of([&] { enqueue(*gpu_run, call); });
  const auto is_only_on_gpu = [](const Tensor& output) { return output.gpu_buffer() && !output.data(); };
  if (orders_by_events_ && !refusal && std::ranges::all_of(call.outputs, is_only_on_gpu))
    return pass_on_early(call, std::move(gpu_run));
  waits_.post([this, &call, started, gpu_run = std::move(gpu_run), refusal = std::move(refusal)]() mutable {
    Outcome outcome{.began = started, .ended = started};
    const std::optional<Error> failure = error_of([&] {
      gpu_run->wait();
      if (!refusal) time(*gpu_run, started, outcome);
    });
    gpu_run.reset();
    outcome.error = error_of([&] { require_no_fatal_fault(gpu()); });
    if (!outcome.error) outcome.error = refusal ? refusal : failure;
    call.finish(std::move(outcome));
  });
}

// The run is reported with the time that an earlier one took.
void GpuExecutor::pass_on_early(Call& call, std::shared_ptr<gpu::GpuRun> gpu_run) {
  waits_.post(
      [this, gpu_run = std::move(gpu_run), inputs = std::vector(call.inputs.begin(), call.inputs.end())] {
        error_of([&] {
          gpu_run->wait();
          last_time_.store(duration_of(gpu_run->computing().seconds()));
        });
      });
  const Clock::time_point now = Clock::now();
  call.finish({.began = now - last_time_.load(), .ended = now});
}

void GpuExecutor::enqueue(gpu::GpuRun& gpu_run, const Call& call) {
  require_no_fatal_fault(gpu());
  work_->check(call.inputs);
  std::vector<Tensor> inputs;
  std::vector<gpu::BufferPtr> buffers;
  for (const Tensor& given : call.inputs) {
    const Tensor& input = inputs.emplace_back(bring_in(gpu_run, inputs.size(), given));
    if (input.gpu_buffer()) buffers.push_back(input.gpu_buffer());
  }
  gpu_run.compute(
      buffers, [&](gpu::Stream& /*which the work knows*/) { work_->enqueue(gpu_run, inputs, call.outputs); });

  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    Tensor& output = call.outputs[i];
    const Delivery delivery = deliveries_[i];
    if (!output.gpu_buffer() || !delivery.to_host) continue;
    output = Tensor::on_gpu(output.type(), output.shape(), delivery.on_gpu ? output.gpu_buffer() : nullptr,
                            gpu_run.download(output.gpu_buffer(), output.byte_count()));
  }
}

// Puts an input where the work reads it. The result is on the host or on the GPU, never both.
Tensor GpuExecutor::bring_in(gpu::GpuRun& gpu_run, std::size_t input, const Tensor& tensor) {
  if (!tensor.present() || !is_numeric(tensor.type())) return tensor;
  gpu::BufferPtr buffer = tensor.gpu_buffer();
  if (work_->reads_on_host(input)) return {tensor.type(), tensor.shape(), tensor.data()};
  if (!buffer || buffer->home() != &gpu().context()) {
    const auto link = buffer ? links_.find({input, buffer->home()}) : links_.end();
    buffer = link != links_.end() ? gpu_run.fetch(*link->second, buffer, tensor.byte_count())
                                  : gpu_run.upload(tensor.data().get(), tensor.byte_count());
  }
  return Tensor::on_gpu(tensor.type(), tensor.shape(), std::move(buffer));
}

// Events give only differences. Each run is placed after the last by the device's clock, within what the
// host saw of it.
void GpuExecutor::time(const gpu::GpuRun& gpu_run, Clock::time_point started, Outcome& outcome) {
  const Clock::time_point now = Clock::now();
  const gpu::Interval& computing = gpu_run.computing();
  const Clock::duration taken = std::clamp(duration_of(computing.seconds()), {}, now - started);
  outcome.transfer = duration_of(std::max(0.0, gpu_run.copy_seconds()));
  outcome.ended = last_event_ ? last_end_ + duration_of(computing.ended->seconds_since(*last_event_)) : now;
  last_end_ = outcome.ended = std::clamp(outcome.ended, started + taken, now);
  outcome.began = outcome.ended - taken;
  last_event_ = computing.ended;
}

}  // namespace sluice
